package breakerprom_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerprom"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

// fetch reads the body at url.
func fetch(ctx context.Context, client *http.Client, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= 500 || resp.StatusCode == http.StatusTooManyRequests {
		return "", errors.New(resp.Status)
	}
	if resp.StatusCode != http.StatusOK {
		return "", guard.Final(errors.New(resp.Status)) // an answer, such as 404, that no fallback should hide
	}
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

// An HTTP client with a breaker for each host, the last good response as its fallback, and metrics.
func Example_httpClient() {
	var status atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(int(status.Load()))
		fmt.Fprint(w, "sunny")
	}))
	defer server.Close()
	registry := prometheus.NewRegistry()

	hosts, err := circuitbreaker.NewGroup(circuitbreaker.Settings{}, 0)
	if err != nil {
		log.Fatal(err)
	}
	registry.MustRegister(breakerprom.NewCollector(hosts.All()))
	client := &http.Client{Transport: &breakerhttp.Transport{Breakers: hosts}, Timeout: 10 * time.Second}
	get := guard.WrapResult(nil, func(ctx context.Context, url string) (string, error) {
		return fetch(ctx, client, url)
	}, guard.LastGood[string, string](1000, time.Hour))

	ctx := context.Background()
	show := func(r guard.Result[string], err error) {
		refused := errors.Is(r.Cause, circuitbreaker.ErrOpenState)
		fmt.Printf("%q, stale: %t, refused: %t, error: %v\n", r.Value, r.Stale, refused, err)
	}
	for _, code := range []int32{200, 404, 200, 500} {
		status.Store(code)
		show(get(ctx, server.URL))
	}
	var r guard.Result[string]
	for err == nil && !errors.Is(r.Cause, circuitbreaker.ErrOpenState) { // five more 500s open the breaker
		r, err = get(ctx, server.URL)
	}
	show(r, err)

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	trips := families[len(families)-1]
	fmt.Println(trips.GetName(), trips.GetMetric()[0].GetCounter().GetValue())
	// Output:
	// "sunny", stale: false, refused: false, error: <nil>
	// "", stale: false, refused: false, error: 404 Not Found
	// "sunny", stale: false, refused: false, error: <nil>
	// "sunny", stale: true, refused: false, error: <nil>
	// "sunny", stale: true, refused: true, error: <nil>
	// circuitbreaker_trips_total 1
}
