package breakergrpc_test

import (
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/circuitbreaker/circuitbreaker"
)

func TestStreamsThatBreakAfterTheirHeadersAreOneOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newMemoryRig(t, circuitbreaker.Settings{}, handler(sendHeader).then(func(grpc.ServerStream) error {
			time.Sleep(5 * time.Second)
			return errDown
		}))
		const streams = 3000
		refused := r.offer(streams, 100*time.Millisecond, time.Hour, r.watch)
		if outages := len(r.cb.Outages()); refused <= streams/2 || outages != 1 {
			t.Errorf("%d of %d were refused, in %d outages", refused, streams, outages)
		}
	})
}

func TestWatchesAreNotAHangUnderSlowCallOrCallTimeout(t *testing.T) {
	for _, s := range []circuitbreaker.Settings{{SlowCall: time.Hour}, {CallTimeout: time.Hour}} {
		synctest.Test(t, func(t *testing.T) {
			r := newMemoryRig(t, s, hang)
			r.warmUp()
			if refused := r.offer(600, 100*time.Millisecond, 5*time.Second, r.watch); refused != 0 {
				t.Errorf("%d of 600 were refused", refused)
			}
		})
	}
}
