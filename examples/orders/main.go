// Orders is an order service with a breaker on each thing that it depends on. All its breaker code is in breakers.go,
// and the settings are in breakers.yaml, which it reads again on SIGHUP. The status page is at /debug/breakers.
//
//	dependency              while it is down
//	PostgreSQL              orders are turned away at once, before any card is charged
//	Redis, a price cache    prices come from the price service
//	the prices, over gRPC   items with a cached price are still sold
//	a payment provider      the next provider takes the charges
//	the warehouse           paid orders wait in the queue, and are shipped afterwards
//
// Its test starts all of these, and takes each away in turn:
//
//	go test ./examples/orders -v
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

func main() {
	var to addresses
	flag.StringVar(&to.postgres, "postgres", "", "the database's `URL`")
	flag.StringVar(&to.redis, "redis", "", "the cache's `host:port`")
	flag.StringVar(&to.prices, "prices", "", "the price service's gRPC `target`")
	flag.StringVar(&to.warehouse, "warehouse", "", "the warehouse's `URL`")
	flag.Func("provider", "a payment provider's `URL`; repeat it for each, best first", func(url string) error {
		to.providers = append(to.providers, strings.TrimSuffix(url, "/"))
		return nil
	})
	settings := flag.String("breakers", "breakers.yaml", "the `file` of breaker settings")
	listen := flag.String("listen", "localhost:8080", "the `address` to serve on")
	flag.Parse()
	if to.postgres == "" || to.redis == "" || to.prices == "" || to.warehouse == "" || to.providers == nil {
		log.Fatal("give -postgres, -redis, -prices, -warehouse and -provider, or run the test, which starts its own")
	}
	log.Fatal(serve(*listen, *settings, to))
}

func serve(listen, settings string, to addresses) error {
	breakers := newBreakers(slog.Default())
	if err := breakers.load(settings); err != nil {
		return err
	}
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	go func() {
		for range reload {
			if err := breakers.load(settings); err != nil {
				slog.Error("the breakers keep their settings", "err", err)
			}
		}
	}()

	s, err := newService(context.Background(), to, breakers)
	if err != nil {
		return err
	}
	go s.work(context.Background())
	server := &http.Server{Addr: listen, Handler: s.routes(), ReadTimeout: 10 * time.Second}
	return errors.Join(server.ListenAndServe(), s.close())
}
