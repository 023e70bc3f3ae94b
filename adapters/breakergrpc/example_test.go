package breakergrpc_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc"
)

func Example() {
	target, stop := serve(answer(errors.New("database is down")))
	defer stop()

	breakers := &breakergrpc.Interceptor{}
	conn, err := grpc.NewClient(target,
		grpc.WithChainUnaryInterceptor(breakers.Unary),
		grpc.WithChainStreamInterceptor(breakers.Stream),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	client := testpb.NewTestServiceClient(conn)
	for !errors.Is(err, circuitbreaker.ErrOpenState) {
		_, err = client.EmptyCall(context.Background(), &testpb.Empty{})
	}
	fmt.Println(status.Code(err))
	// Output: Unavailable
}

func ExampleInterceptor_perMethod() {
	target, stop := serve(answer(errors.New("database is down")))
	defer stop()

	group, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "shop", ConsecutiveFailures: 1, OpenTimeout: time.Minute}, 0)
	if err != nil {
		log.Fatal(err)
	}
	breakers := &breakergrpc.Interceptor{
		Breakers: group,
		Key:      func(_ context.Context, _ *grpc.ClientConn, method string) string { return method[1:] },
	}

	conn, err := grpc.NewClient(target,
		grpc.WithChainUnaryInterceptor(breakers.Unary),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	for range 2 {
		_, err := testpb.NewTestServiceClient(conn).EmptyCall(context.Background(), &testpb.Empty{})
		fmt.Println(err)
	}
	// Output:
	// rpc error: code = Unknown desc = database is down
	// rpc error: code = Unavailable desc = circuit breaker "shop/grpc.testing.TestService/EmptyCall" is open
}

// serveUnwell starts a server that fails every call, and says so to health checks.
func serveUnwell() (address string, stop func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server, checks := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return errDown })), health.NewServer()
	checks.Shutdown()
	healthpb.RegisterHealthServer(server, checks)
	go func() { _ = server.Serve(listener) }()
	return listener.Addr().String(), server.Stop
}

func ExampleInterceptor_severalAddresses() {
	unwell, stopUnwell := serveUnwell()
	defer stopUnwell()
	well, stopWell := serve(answer(nil))
	defer stopWell()
	addresses := manual.NewBuilderWithScheme("example")
	addresses.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: unwell}, {Addr: well}}})
	target, breakers := "example:///shop", &breakergrpc.Interceptor{}

	conn, err := grpc.NewClient(target,
		grpc.WithDefaultServiceConfig(`{
			"loadBalancingConfig": [{"round_robin": {}}],
			"healthCheckConfig": {"serviceName": ""}
		}`),
		grpc.WithChainUnaryInterceptor(breakers.Unary),
		grpc.WithChainStreamInterceptor(breakers.Stream),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithResolvers(addresses),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	served := 0
	for range 20 {
		if _, err := testpb.NewTestServiceClient(conn).EmptyCall(context.Background(), &testpb.Empty{}); err == nil {
			served++
		}
	}
	fmt.Println(served, "of 20 served")
	// Output: 20 of 20 served
}
