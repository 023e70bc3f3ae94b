package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/pgtest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

// A partner is a payment provider or the warehouse. It notes each order that it hears of, even while it fails.
type partner struct {
	url  string
	down atomic.Bool
	// meanwhile is run once, during the next request.
	meanwhile atomic.Pointer[func()]

	mu     sync.Mutex
	orders map[string]int
}

func startPartner(t *testing.T) *partner {
	p := &partner{orders: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		order := r.FormValue("order")
		p.mu.Lock()
		p.orders[order]++
		p.mu.Unlock()
		if f := p.meanwhile.Swap(nil); f != nil {
			(*f)()
		}
		switch {
		case p.down.Load():
			w.WriteHeader(http.StatusInternalServerError)
		case strings.HasPrefix(order, "broke"):
			w.WriteHeader(http.StatusPaymentRequired)
		default:
			fmt.Fprint(w, "receipt")
		}
	}))
	t.Cleanup(server.Close)
	p.url = server.URL
	return p
}

func (p *partner) heardOf(order string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.orders[order]
}

// A world is the service, with real servers for all that it depends on.
type world struct {
	*service
	postgres                 *pgtest.Server
	redis                    *redistest.Server
	first, second, shipments *partner
	pricesDown               atomic.Bool
	handler                  http.Handler
	placed                   []string
}

func startWorld(t *testing.T) *world {
	w := &world{postgres: pgtest.Start(t), redis: redistest.Start(t), first: startPartner(t), second: startPartner(t), shipments: startPartner(t)}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	server := grpc.NewServer(grpc.UnknownServiceHandler(w.servePrice))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	b := newBreakers(slog.New(slog.NewTextHandler(t.Output(), nil)))
	check(t, b.load("breakers.yaml"))
	to := addresses{w.postgres.URL, w.redis.Addr, listener.Addr().String(), w.shipments.url, []string{w.first.url, w.second.url}}
	await(t, "the service starts", func() bool {
		w.service, err = newService(t.Context(), to, b)
		return err == nil
	})
	w.handler = w.routes()
	var worker sync.WaitGroup
	worker.Go(func() { w.work(t.Context()) })
	t.Cleanup(func() { worker.Wait(); check(t, w.close()) })
	return w
}

func (w *world) servePrice(_ any, stream grpc.ServerStream) error {
	var item wrapperspb.StringValue
	switch err := stream.RecvMsg(&item); {
	case err != nil:
		return err
	case w.pricesDown.Load():
		return status.Error(codes.Unavailable, "down")
	case item.Value == "unicorn":
		return status.Error(codes.NotFound, "no such item")
	}
	return stream.SendMsg(wrapperspb.Int64(420))
}

func (w *world) put(id, item string) int {
	answer := httptest.NewRecorder()
	w.handler.ServeHTTP(answer, httptest.NewRequest(http.MethodPut, "/orders/"+id+"?item="+item, nil))
	return answer.Code
}

// order places an order with a new id, and returns the id and the answer's status.
func (w *world) order(item string) (string, int) {
	id := strconv.Itoa(len(w.placed))
	w.placed = append(w.placed, id)
	return id, w.put(id, item)
}

// orderUntil places orders until one gets the status, and returns its id.
func (w *world) orderUntil(t *testing.T, item string, want int) (id string) {
	t.Helper()
	await(t, fmt.Sprintf("an order of %s gets %d", item, want), func() bool {
		var got int
		id, got = w.order(item)
		return got == want
	})
	return id
}

// breaker returns the breaker whose name begins with name.
func (w *world) breaker(t *testing.T, name string) *circuitbreaker.CircuitBreaker {
	t.Helper()
	for cb := range w.breakers.All() {
		if strings.HasPrefix(cb.Name(), name) {
			return cb
		}
	}
	t.Fatalf("no breaker is named %s", name)
	return nil
}

// awaitRecovery places orders until the breaker is closed and one succeeds.
func (w *world) awaitRecovery(t *testing.T, cb *circuitbreaker.CircuitBreaker) {
	t.Helper()
	await(t, cb.Name()+" recovers", func() bool {
		_, code := w.order("item" + strconv.Itoa(len(w.placed)))
		return code == http.StatusCreated && cb.State() == circuitbreaker.StateClosed
	})
}

func (w *world) awaitShipping(t *testing.T) {
	t.Helper()
	await(t, "the queue empties", func() bool {
		var waiting int
		err := w.db.QueryRowContext(context.Background(), `SELECT count(*) FROM orders WHERE status = 'paid'`).Scan(&waiting)
		return err == nil && waiting == 0
	})
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited a minute until %s", what)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
