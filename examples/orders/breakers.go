package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"

	"github.com/redis/go-redis/v9"
	"go.yaml.in/yaml/v4"
	"google.golang.org/grpc"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerredis"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
	"github.com/circuitbreaker/circuitbreaker/guard"
	"github.com/circuitbreaker/circuitbreaker/registry"
)

// breakers is all that the service knows about circuit breakers.
type breakers struct{ *registry.Registry }

func newBreakers(log *slog.Logger) breakers { return breakers{registry.New(log)} }

// load applies the file to every breaker, present and future. If the file is wrong it changes nothing.
func (b breakers) load(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var documents []registry.Config
	if err := yaml.Load(data, &documents, yaml.WithAllDocuments(), yaml.WithKnownFields()); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if len(documents) > 1 {
		return fmt.Errorf("%s has %d documents, divided by ---: keep one", path, len(documents))
	}
	var config registry.Config
	if len(documents) == 1 {
		config = documents[0]
	}
	return b.Configure(config)
}

// essential is for the statement that ends a piece of work, such as marking an order as paid. No breaker refuses it.
func essential(ctx context.Context) context.Context {
	return circuitbreaker.WithPriority(ctx, circuitbreaker.PriorityEssential)
}

func (b breakers) database(c driver.Connector) driver.Connector {
	return breakersql.Connector(c, b.Breaker("database"))
}

func (b breakers) cache() redis.Hook { return breakerredis.Hook(b.Breaker("cache")) }

func (b breakers) prices() grpc.DialOption {
	return grpc.WithChainUnaryInterceptor((&breakergrpc.Interceptor{Breakers: b.Group("prices")}).Unary)
}

// warehouse returns a transport, and a function that waits until the transport is worth using.
func (b breakers) warehouse() (http.RoundTripper, func(context.Context) error) {
	group, key := b.Group("warehouse"), func(*http.Request) string { return "shipments" }
	return &breakerhttp.Transport{Breakers: group, Key: key}, group.Get(key(nil)).Wait
}

// chargeOnce runs charge for the first provider whose breaker admits it. A charge that fails is not tried at another,
// since it may have been made.
func (b breakers) chargeOnce(ctx context.Context, providers []string, charge func(context.Context, string) (string, error)) (string, error) {
	return guard.Failover(ctx, b.Group("payments"), providers, charge)
}

// errDeclined is an answer from a provider that works, so it must not count against it.
var errDeclined = guard.Final(errors.New("the card was declined"))

func (b breakers) statusPage() http.Handler { return breakerhttp.StatusHandler(b.All()) }

func refused(err error) bool { return errors.Is(err, circuitbreaker.ErrRejected) }
