package breakergrpc_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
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
