package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

// silence is how long a subscription may hear nothing before it is pinged, and then before it is given up.
const silence = 10 * time.Second

// Watch implements [fleet.Store]. It takes one connection, outside the client's pool.
func (s *Store) Watch(ctx context.Context, changed func(name string)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	// The client's own channel of messages would hide both a lost connection and a silent one. Connecting to a
	// frozen server cannot be interrupted at all, so the reading is done aside.
	hints, failed := make(chan string), make(chan error, 1)
	go func() {
		failed <- s.receive(ctx, func(name string) {
			select {
			case hints <- name:
			case <-ctx.Done():
			}
		})
	}()
	for {
		select {
		case name := <-hints:
			changed(name)
		case err := <-failed:
			return cmp.Or(ctx.Err(), fmt.Errorf("redisstore: SUBSCRIBE: %w", err))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Store) receive(ctx context.Context, changed func(name string)) (err error) {
	// A Ring needs the channel in order to choose a shard. If subscribing fails, the first read tries again and says why.
	sub := s.client.Subscribe(ctx, s.channel)
	context.AfterFunc(ctx, func() { _ = sub.Close() }) // only Close interrupts a read
	for pinged := false; err == nil; {
		var message any
		message, err = sub.ReceiveTimeout(ctx, s.silence)
		pinged = !pinged && errors.Is(err, os.ErrDeadlineExceeded)
		if pinged {
			err = sub.Ping(ctx)
		}
		switch m := message.(type) {
		case *redis.Subscription:
			changed("")
		case *redis.Message:
			changed(m.Payload)
		}
	}
	return err
}
