package fleetbench

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// eachSize gives run a store that holds a record for each of n keys of the group "hosts".
func eachSize(b *testing.B, run func(b *testing.B, connect connector, n int)) {
	for _, n := range []int{200, 2000} {
		b.Run(fmt.Sprint("records=", n), func(b *testing.B) {
			eachStore(b, func(b *testing.B, connect connector) {
				admin := fleet.NewAdmin(connect())
				for i := range n {
					_, err := admin.Create(b.Context(), "hosts/"+strconv.Itoa(i))
					must(b, err)
				}
				run(b, connect, n)
			})
		})
	}
}

// BenchmarkSync times Sync for a group that has a member for every record, and for one that has none.
func BenchmarkSync(b *testing.B) {
	eachSize(b, func(b *testing.B, connect connector, n int) {
		for _, members := range []int{0, n} {
			b.Run(fmt.Sprint("members=", members), func(b *testing.B) {
				g, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "hosts"}, 0)
				must(b, err)
				for i := range members {
					g.Get(strconv.Itoa(i))
				}
				f := newFleet(b, connect)
				must(b, f.ShareGroup(b.Context(), g))
				for b.Loop() {
					must(b, f.Sync(b.Context()))
				}
			})
		}
	})
}

func BenchmarkAdmin(b *testing.B) {
	eachSize(b, func(b *testing.B, connect connector, n int) {
		admin := fleet.NewAdmin(connect())
		trip := func(ctx context.Context, name string) (fleet.Status, error) { return admin.Trip(ctx, name, time.Hour) }
		for _, c := range []struct {
			name string
			do   func(context.Context, string) (fleet.Status, error)
		}{
			{"Get", admin.Get}, {"Create", admin.Create}, {"Trip", trip},
			{"ForceOpen", admin.ForceOpen}, {"ForceClosed", admin.ForceClosed}, {"Reset", admin.Reset},
		} {
			b.Run(c.name, func(b *testing.B) {
				for b.Loop() {
					_, err := c.do(b.Context(), "hosts/0")
					must(b, err)
				}
			})
		}
		b.Run("List", func(b *testing.B) {
			for b.Loop() {
				_, err := admin.List(b.Context())
				must(b, err)
			}
		})
		b.Run("Watch", func(b *testing.B) { // until it has shown every record
			for b.Loop() {
				ctx, cancel := context.WithCancel(b.Context())
				shown := 0
				err := admin.Watch(ctx, func(fleet.Status) {
					if shown++; shown == n {
						cancel()
					}
				})
				if cancel(); shown != n {
					b.Fatal(err)
				}
			}
		})
	})
}
