package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/filestore"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
)

// work is the part that a real service would have.
func work(j job) error {
	// Standard input closes however the parent ends, even if it is killed. Ctrl-C is left to the parent.
	signal.Ignore(os.Interrupt)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()

	store, err := j.openStore()
	if err != nil {
		return err
	}
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: j.breaker, OpenTimeout: 2 * time.Second})
	f := fleet.New(store, fleet.Options{Retention: time.Minute})
	if err := f.Share(ctx, cb); err != nil {
		return errors.Join(err, f.Close())
	}

	cb.OnTransition(func(t circuitbreaker.Transition) { fmt.Printf("%v (%s)\n", t.To, t.Reason) })
	fmt.Printf("%v (%s)\n", cb.State(), atStart)
	for ctx.Err() == nil {
		_ = cb.Run(ctx, j.call) // a service would fall back, or pass the error on
		time.Sleep(50 * time.Millisecond)
	}
	return f.Close()
}

func (j job) openStore() (fleet.Store, error) {
	if j.redisURL == "" {
		return filestore.New(j.folder)
	}
	options, err := redis.ParseURL(j.redisURL)
	if err != nil { // it may quote the password
		return nil, errors.New("-redis must be a URL such as redis://user:password@localhost:6379/0")
	}
	return redisstore.New(redis.NewClient(options), redisstore.Options{}), nil
}

func (j job) call(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, j.upstream, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}
