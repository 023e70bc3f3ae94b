// Gateway is a small reverse proxy over three upstreams of its own: one works, one fails half its calls, and one comes
// and goes. It sends itself some traffic, so that there is something to see on its status page and in its log. It listens
// on loopback only.
//
//	go run ./examples/gateway
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"
)

func main() {
	port := flag.Int("port", 0, "the port to listen on, at 127.0.0.1 (default: any that is free)")
	period := flag.Duration("period", 8*time.Second, "how long the stock upstream stays up, and then down")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *port, *period, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "gateway:", err)
		os.Exit(1)
	}
}

// run serves until ctx ends.
func run(ctx context.Context, port int, period time.Duration, out io.Writer) error {
	if period <= 0 {
		return fmt.Errorf("-period is %v, and must be positive", period)
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()

	upstreams := map[string]string{}
	for name, handler := range map[string]http.Handler{
		"users":  steady("users"),
		"orders": halfFailing(steady("orders")),
		"stock":  comingAndGoing(steady("stock"), period),
	} {
		addr, err := serve(ctx, &running, 0, handler)
		if err != nil {
			return err
		}
		upstreams[name] = addr
	}

	gateway, err := newGateway(upstreams, slog.New(slog.NewTextHandler(out, nil)))
	if err != nil {
		return err
	}
	addr, err := serve(ctx, &running, port, gateway)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Status page: http://%[1]s/status\nTry:         curl -i http://%[1]s/stock/\n", addr)

	for name := range upstreams {
		running.Go(func() { keepCalling(ctx, "http://"+addr+"/"+name+"/") })
	}
	<-ctx.Done()
	return nil
}

// serve runs a server on loopback until ctx ends, and returns its address.
func serve(ctx context.Context, running *sync.WaitGroup, port int, handler http.Handler) (string, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { server.Close() })
	running.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("server stopped", "error", err)
		}
	})
	return listener.Addr().String(), nil
}
