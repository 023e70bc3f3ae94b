package outagesim

import (
	"context"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

var overHTTP = flag.Bool("http", false, "run TestOverHTTP, which takes about four minutes")

// A liveCase is a scenario that is played in real time, against a server on loopback.
type liveCase struct {
	name     string
	measures []measure
	phases   []phase
	deadline time.Duration
	handle   func(run context.Context, elapsed time.Duration) (status int) // run ends with the case
	score    func() scorer
}

// A phase is a spell of calls that arrive at random.
type phase struct {
	rate  float64
	until time.Duration
}

// TestOverHTTP confirms one case of each family with breakerhttp.Transport and no settings, beside no breaker.
func TestOverHTTP(t *testing.T) {
	if !*overHTTP {
		t.Skip("the cases in real time run with -http")
	}
	for _, c := range []liveCase{liveDeadShard(), liveOutage(), liveOverload()} {
		results := map[string]figures{
			ours.key: c.play(t, func(base http.RoundTripper) http.RoundTripper { return &breakerhttp.Transport{Base: base} }),
			none.key: c.play(t, func(base http.RoundTripper) http.RoundTripper { return base }),
		}
		tb := table{[]contender{ours, none}, []row{{scenario{name: c.name}, results}}}
		for _, m := range c.measures {
			tb.print(m)
		}
	}
}

func liveDeadShard() liveCase {
	return liveCase{
		name: "one shard in three dies, 500/s", measures: []measure{othersRefused},
		phases: []phase{{500, 20 * time.Second}}, deadline: time.Second,
		handle: func(_ context.Context, elapsed time.Duration) int {
			if elapsed > 5*time.Second && rand.N(3) == 0 {
				return http.StatusBadGateway
			}
			time.Sleep(latency)
			return http.StatusOK
		},
		score: func() scorer { return new(workingScore) },
	}
}

func liveOutage() liveCase {
	down := timeline{5 * time.Second, 15 * time.Second}
	return liveCase{
		name: "10 s outage, 200/s", measures: []measure{wrongDecisions, downRefused},
		phases: []phase{{200, 20 * time.Second}}, deadline: time.Second,
		handle: func(_ context.Context, elapsed time.Duration) int {
			if time.Sleep(latency); down.troubled(elapsed) {
				return http.StatusServiceUnavailable
			}
			return http.StatusOK
		},
		score: func() scorer { return &outageScore{down: down} },
	}
}

func liveOverload() liveCase {
	const (
		workers, service, deadline = 4, 40 * ms, 500 * ms
		capacity                   = float64(workers * time.Second / service)
		from, to                   = 5 * time.Second, 65 * time.Second
	)
	busy := make(chan struct{}, workers) // blocked senders are served in order
	return liveCase{
		name: "3 times, 300/s on 4 × 40ms, 500ms deadline", measures: []measure{inTime, medianWait, lateRefusals}, deadline: deadline,
		phases: []phase{{calmLoad * capacity, from}, {3 * capacity, to}, {calmLoad * capacity, to + 2*settlingTime}},
		handle: func(run context.Context, _ time.Duration) int {
			select {
			case busy <- struct{}{}:
				time.Sleep(service)
				<-busy
			case <-run.Done():
			}
			return http.StatusOK
		},
		score: func() scorer {
			return &overloadScore{from: from, to: to, possible: capacity, service: service, deadline: deadline}
		},
	}
}

func (c liveCase) play(t *testing.T, guard func(http.RoundTripper) http.RoundTripper) figures {
	run, stop := context.WithCancel(t.Context())
	start := time.Now()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(c.handle(run, time.Since(start)))
	}))
	// Over HTTP/1.1 each call in the backlog would hold a connection, and the process could run out of files.
	server.EnableHTTP2 = true
	server.Config.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 100_000}
	server.StartTLS()
	defer server.Close()
	defer stop()
	client := &http.Client{Transport: guard(server.Client().Transport)}

	var (
		calls sync.WaitGroup
		mu    sync.Mutex
		at    time.Duration
	)
	score, rng := c.score(), rand.New(rand.NewPCG(1, 1))
	for _, p := range c.phases {
		for ; at < p.until; at += times(time.Second, rng.ExpFloat64()/p.rate) {
			time.Sleep(at - time.Since(start))
			calls.Go(func() {
				sent := time.Since(start)
				r := result{sent: sent, fate: get(client, server.URL, c.deadline)}
				r.ended = time.Since(start)
				mu.Lock()
				defer mu.Unlock()
				score.add(r)
			})
		}
	}
	calls.Wait()
	return score.figures()
}

func get(client *http.Client, url string, deadline time.Duration) fate {
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		panic(err)
	}
	resp, err := client.Do(req)
	if err == nil {
		defer resp.Body.Close()
		_, err = io.Copy(io.Discard, resp.Body)
	}
	switch {
	case errors.Is(err, circuitbreaker.ErrOpenState):
		return refused
	case errors.Is(err, context.DeadlineExceeded):
		return givenUp
	case err != nil || resp.StatusCode != http.StatusOK:
		return failed
	}
	return served
}
