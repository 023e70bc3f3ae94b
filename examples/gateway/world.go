package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

func steady(name string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello from", name) })
}

// halfFailing fails every other call. Its breaker stays closed, and says why.
func halfFailing(working http.Handler) http.Handler {
	var calls atomic.Uint64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1)%2 == 0 {
			http.Error(w, "one of two replicas is broken", http.StatusInternalServerError)
			return
		}
		working.ServeHTTP(w, r)
	})
}

// comingAndGoing works for one period, and fails for the next.
func comingAndGoing(working http.Handler, period time.Duration) http.Handler {
	start := time.Now()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if time.Since(start)/period%2 == 1 {
			http.Error(w, "the database is away", http.StatusInternalServerError)
			return
		}
		working.ServeHTTP(w, r)
	})
}

// keepCalling plays a client that asks 20 times a second, whatever the answer, until ctx ends.
func keepCalling(ctx context.Context, url string) {
	for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
		if resp, err := http.Get(url); err == nil {
			_, _ = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
		}
	}
}
