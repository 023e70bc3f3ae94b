package breakerhttp_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

func TestUpstreamThatShedsItsExcessServesAsManyAsWithNoBreaker(t *testing.T) {
	// Each server can take 100 requests a second, and is offered 110.
	for _, slots := range []int{10, 100} {
		served := func(client func(rig) rig) (n int) {
			synctest.Test(t, func(t *testing.T) {
				h, _ := guarded(settings{MaxConcurrent: slots}, taking(time.Duration(slots)*10*time.Millisecond))
				n, _ = client(memoryRig(t, settings{}, h.ServeHTTP)).offer(3300, time.Second/110, nil)
			})
			return n
		}
		if with, without := served(func(r rig) rig { return r }), served(rig.unguarded); with < without*99/100 {
			t.Errorf("%d slots: %d were served, and %d with no breaker", slots, with, without)
		}
	}
}

func limitingTenants(w http.ResponseWriter, r *http.Request) {
	time.Sleep(5 * time.Millisecond)
	if r.Header.Get("X-Tenant") != "" {
		w.Header().Set("Retry-After", "60")
		w.WriteHeader(http.StatusTooManyRequests)
	}
}

func TestOneTenantsRetryAfterCostsTheOthersOneShortPeriodAtMost(t *testing.T) {
	for _, interval := range []time.Duration{10 * time.Millisecond, time.Second} {
		t.Run(fmt.Sprint("a call every ", interval), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := memoryRig(t, settings{}, limitingTenants)
				r.offer(int(5*time.Second/interval), interval, nil)
				go r.offer(10, 10*time.Millisecond, withHeader("X-Tenant", "noisy"))
				if _, refused := r.offer(int(10*time.Second/interval), interval, nil); time.Duration(refused)*interval > time.Second {
					t.Errorf("the others were refused for %v", time.Duration(refused)*interval)
				}
			})
		})
	}
}

func TestRetryAfterIsHonouredWhenAllGetIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := memoryRig(t, settings{}, limitingTenants)
		r.offer(500, 10*time.Millisecond, nil)
		r.offer(300, 10*time.Millisecond, withHeader("X-Tenant", "any"))
		if s := r.cb.Snapshot(); r.cb.State() != circuitbreaker.StateOpen || time.Until(s.RetryAt) < 25*time.Second {
			t.Errorf("%v, for another %v", r.cb.State(), time.Until(s.RetryAt))
		}
	})
}

func TestStreamsThatBreakAfterTheirHeadersAreOneOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := memoryRig(t, settings{}, func(w http.ResponseWriter, _ *http.Request) {
			begin(w)
			time.Sleep(5 * time.Second)
			panic(http.ErrAbortHandler)
		})
		const streams = 3000
		_, refused := r.offer(streams, 100*time.Millisecond, nil)
		if outages := len(r.cb.Outages()); refused <= streams/2 || outages != 1 {
			t.Errorf("%d of %d were refused, in %d outages", refused, streams, outages)
		}
	})
}
