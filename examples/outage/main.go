// Outage sends traffic through a breaker with default settings to a server that works, fails and recovers.
package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

func main() { run(os.Stdout, time.Second) }

// run takes five beats, and then as long as the breaker needs to close.
func run(out io.Writer, beat time.Duration) {
	start := time.Now()
	var printing sync.Mutex
	say := func(format string, args ...any) {
		printing.Lock()
		defer printing.Unlock()
		fmt.Fprintf(out, "%5.2fs  %s\n", time.Since(start).Seconds(), fmt.Sprintf(format, args...))
	}

	var down atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()

	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "inventory"})
	cb.OnTransition(func(t circuitbreaker.Transition) {
		if t.Err != nil {
			say("%s -> %s (%s: %v)", t.From, t.To, t.Reason, t.Err)
		} else {
			say("%s -> %s (%s)", t.From, t.To, t.Reason)
		}
	})
	traffic := func(d time.Duration) {
		for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(beat / 50) {
			_ = cb.Run(context.Background(), func(ctx context.Context) error { return get(ctx, server) })
		}
	}

	say("the server works")
	traffic(beat)
	down.Store(true)
	say("the server fails")
	traffic(2 * beat)
	down.Store(false)
	say("the server is back")
	traffic(2 * beat)
	for cb.State() != circuitbreaker.StateClosed {
		traffic(beat / 10)
	}
	printGenerations(out, cb)
}

func get(ctx context.Context, server *httptest.Server) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	if err != nil {
		return err
	}
	resp, err := server.Client().Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusInternalServerError {
		return fmt.Errorf("status %d", resp.StatusCode)
	}
	return nil
}

func printGenerations(out io.Writer, cb *circuitbreaker.CircuitBreaker) {
	now := cb.Snapshot()
	now.Generation.End = time.Now()
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "\ngeneration\tstate\treason\tlasted\tsucceeded\tfailed\trefused\t\n")
	for _, g := range append(cb.History(), now.Generation) {
		fmt.Fprintf(table, "%d\t%s\t%s\t%.2fs\t%d\t%d\t%d\t\n",
			g.Number, g.State, g.Reason, g.End.Sub(g.Start).Seconds(), g.Counts.Successes, g.Counts.Failures, g.Counts.Rejected)
	}
	fmt.Fprintf(table, "total\t\t\t\t%d\t%d\t%d\t\n", now.Totals.Successes, now.Totals.Failures, now.Totals.Rejected)
	table.Flush()
}
