// Breakergrpc calls a server that always fails, until the breaker refuses.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return errors.New("down") }))
	go func() { log.Fatal(server.Serve(listener)) }()

	conn, err := grpc.NewClient(listener.Addr().String(),
		grpc.WithChainUnaryInterceptor(new(breakergrpc.Interceptor).Unary),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
	)
	if err != nil {
		log.Fatal(err)
	}
	for calls := range 100 {
		err := conn.Invoke(context.Background(), "/shop.Prices/Get", &emptypb.Empty{}, &emptypb.Empty{})
		if errors.Is(err, circuitbreaker.ErrOpenState) {
			fmt.Println("refused after", calls)
			return
		}
	}
}
