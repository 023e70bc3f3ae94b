package corebench

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

func hostNames(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("host-%d.example:443", i)
	}
	return keys
}

func newGroup(b *testing.B, maxKeys int) *circuitbreaker.Group {
	g, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "api"}, maxKeys)
	if err != nil {
		b.Fatal(err)
	}
	return g
}

func BenchmarkGroupGet(b *testing.B) {
	for _, size := range []int{10, 100_000} {
		g, m := newGroup(b, size), new(sync.Map)
		for _, key := range hostNames(size) {
			g.Get(key)
		}
		for _, key := range hostNames(size) {
			m.Store(key, ours(circuitbreaker.Settings{}))
		}
		keys := hostNames(size)
		rand.New(rand.NewPCG(1, 1)).Shuffle(size, func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
		lookUp := func(name string, get func(string) *circuitbreaker.CircuitBreaker) {
			b.Run(fmt.Sprintf("keys=%d/lib=%s", size, name), func(b *testing.B) {
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					if i == size {
						i = 0
					}
					get(keys[i])
				}
			})
		}
		lookUp("Get", g.Get)
		lookUp("sync.Map", func(key string) *circuitbreaker.CircuitBreaker {
			cb, _ := m.Load(key)
			return cb.(*circuitbreaker.CircuitBreaker)
		})
	}
}

// BenchmarkGroupEvict adds a key to a full group, whose members are all closed or all open.
func BenchmarkGroupEvict(b *testing.B) {
	for _, members := range []string{"closed", "open"} {
		for _, size := range []int{1_000, 10_000, 100_000} {
			b.Run(fmt.Sprintf("members=%s/keys=%d", members, size), func(b *testing.B) {
				g, next := newGroup(b, size), 0
				recent := make([]*circuitbreaker.CircuitBreaker, size+1)
				add := func() {
					next++
					if cb := g.Get(strconv.Itoa(next)); members == "open" {
						cb.Trip(time.Hour)
						if evicted := recent[next%len(recent)]; evicted != nil {
							evicted.Reset() // or its timer would keep it for the hour
						}
						recent[next%len(recent)] = cb
					}
				}
				for range size {
					add()
				}
				b.ReportAllocs()
				for b.Loop() {
					add()
				}
				for _, cb := range recent {
					if cb != nil {
						cb.Reset()
					}
				}
			})
		}
	}
}

func BenchmarkGroupConfigure(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("members=", n), func(b *testing.B) {
			g, _ := circuitbreaker.NewGroup(circuitbreaker.Settings{}, n)
			for i := range n {
				g.Get(fmt.Sprint(i))
			}
			for b.Loop() {
				_ = g.Configure(circuitbreaker.Settings{FailureRate: 0.5})
			}
		})
	}
}
