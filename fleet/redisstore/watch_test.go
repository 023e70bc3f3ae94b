package redisstore

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker/internal/testkit/fleettest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

func TestWatchTellsAQuietServerFromASilentOne(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer client.Close()
	s := New(client, Options{})
	s.silence = time.Second
	ended := make(chan error, 1)
	go func() { ended <- s.Watch(t.Context(), func(string) {}) }()

	fleettest.Eventually(t, "a second ping", func() bool {
		stats := server.Do("INFO", "commandstats")
		return len(ended) > 0 || strings.Contains(stats, "cmdstat_ping:") && !strings.Contains(stats, "cmdstat_ping:calls=1,")
	})
	if len(ended) > 0 {
		t.Fatalf("on a quiet server, Watch = %v", <-ended)
	}
	server.Freeze()
	if err := <-ended; !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("on a frozen server, Watch = %v", err)
	}
}
