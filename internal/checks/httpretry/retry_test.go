package httpretry

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

func newClient(breakers *circuitbreaker.Group, maxWait time.Duration) *retryablehttp.Client {
	client := retryablehttp.NewClient()
	client.HTTPClient.Transport = &breakerhttp.Transport{Base: client.HTTPClient.Transport, Breakers: breakers}
	client.CheckRetry = func(ctx context.Context, resp *http.Response, err error) (bool, error) {
		var refusal *circuitbreaker.RejectedError
		if !errors.As(err, &refusal) {
			return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
		}
		ctx, cancel := context.WithTimeout(ctx, maxWait)
		defer cancel()
		return breakers.Get(refusal.Name).Wait(ctx) == nil, nil
	}
	client.PrepareRetry = func(req *http.Request) error {
		*req = *req.WithContext(circuitbreaker.WithPriority(req.Context(), circuitbreaker.PriorityRetry))
		return nil
	}
	return client
}

// A rig is an upstream that fails its first requests, and a client with short pauses between attempts.
type rig struct {
	*retryablehttp.Client
	url      string
	cb       *circuitbreaker.CircuitBreaker
	attempts int
}

func newRig(t *testing.T, s circuitbreaker.Settings, failures int32, maxWait time.Duration) *rig {
	var seen atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if seen.Add(1) <= failures {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	t.Cleanup(server.Close)
	breakers, err := circuitbreaker.NewGroup(s, 0)
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{Client: newClient(breakers, maxWait), url: server.URL, cb: breakers.Get(server.URL)}
	r.Logger, r.RetryWaitMin, r.RetryWaitMax = nil, time.Millisecond, time.Millisecond
	r.RequestLogHook = func(retryablehttp.Logger, *http.Request, int) { r.attempts++ }
	return r
}

func (r *rig) get() error {
	resp, err := r.Get(r.url)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestFailuresAreRetriedAndEachAttemptCounts(t *testing.T) {
	r := newRig(t, circuitbreaker.Settings{}, 2, time.Minute)
	want := circuitbreaker.Counts{Requests: 3, Failures: 2, Successes: 1}
	if err := r.get(); err != nil || r.cb.Snapshot().Totals != want {
		t.Errorf("got %v, with totals %+v", err, r.cb.Snapshot().Totals)
	}
}

func TestRefusalIsRetriedOnlyWhenTheBreakerIsReady(t *testing.T) {
	r := newRig(t, circuitbreaker.Settings{ConsecutiveFailures: 1, OpenTimeout: time.Second}, 1, time.Minute)
	if err := r.get(); err != nil || r.attempts > 3 {
		t.Errorf("got %v after %d attempts, want a failure, a refusal and a success", err, r.attempts)
	}
}

func TestRetriesKeepToTheBudget(t *testing.T) {
	r := newRig(t, circuitbreaker.Settings{ConsecutiveFailures: 1e6}, 1e6, 0)
	r.RetryMax = 1000
	if err := r.get(); !errors.Is(err, circuitbreaker.ErrLimited) {
		t.Errorf("got %v after %d attempts, want the budget's refusal", err, r.attempts)
	}
}

func TestLongOutageReturnsTheRefusal(t *testing.T) {
	for name, open := range map[string]func(*circuitbreaker.CircuitBreaker){
		"tripped": func(cb *circuitbreaker.CircuitBreaker) { cb.Trip(time.Hour) },
		"forced":  (*circuitbreaker.CircuitBreaker).ForceOpen,
	} {
		r := newRig(t, circuitbreaker.Settings{}, 0, 20*time.Millisecond)
		open(r.cb)
		if err := r.get(); !errors.Is(err, circuitbreaker.ErrRejected) || r.attempts != 1 {
			t.Errorf("%s: got %v after %d attempts", name, err, r.attempts)
		}
	}
}
