package fleetbench

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/sony/gobreaker/v2"

	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

// gobreakerStore is as kind to gobreaker as its interface allows: one command for each method, and a Lock that
// waits its turn, since gobreaker sleeps for 500 ms after one that fails. Goroutines queue in the process, so none
// loses time polling.
type gobreakerStore struct {
	client *redis.Client
	queue  sync.Mutex
}

func (s *gobreakerStore) Lock(name string) error {
	s.queue.Lock()
	for {
		taken, err := s.client.SetNX(context.Background(), name, 1, 8*time.Second).Result()
		if err != nil {
			s.queue.Unlock()
		}
		if taken || err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

func (s *gobreakerStore) Unlock(name string) error {
	defer s.queue.Unlock()
	return s.client.Del(context.Background(), name).Err()
}

func (s *gobreakerStore) GetData(name string) ([]byte, error) {
	data, err := s.client.Get(context.Background(), name).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return data, err
}

func (s *gobreakerStore) SetData(name string, data []byte) error {
	return s.client.Set(context.Background(), name, data, 0).Err()
}

func newGobreaker(b *testing.B, server *redistest.Server) *gobreaker.DistributedCircuitBreaker[struct{}] {
	cb, err := gobreaker.NewDistributedCircuitBreaker[struct{}](&gobreakerStore{client: dial(b, server)}, gobreaker.Settings{Name: "upstream"})
	must(b, err)
	return cb
}
