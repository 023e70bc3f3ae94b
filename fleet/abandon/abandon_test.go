package abandon_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet/abandon"
)

func TestCallsThatHangAreLeftAndBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit, thaw := abandon.NewLimit("it"), make(chan struct{})
		var begun atomic.Int32
		call := func() (int, error) {
			begun.Add(1)
			<-thaw
			return 7, nil
		}
		for range abandon.MaxCalls + 5 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if _, err := abandon.Wait(ctx, limit, call); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("Wait = %v", err)
			}
			cancel()
		}
		if begun.Load() != abandon.MaxCalls {
			t.Errorf("%d calls have begun", begun.Load())
		}
		close(thaw)
		if got, err := abandon.Wait(t.Context(), limit, call); got != 7 || err != nil {
			t.Errorf("after the thaw, Wait = %v, %v", got, err)
		}
	})
}

// A lagging context's deadline passes a moment before it ends, as a real one's does.
type lagging struct{ context.Context }

func (c lagging) Deadline() (time.Time, bool) {
	deadline, ok := c.Context.Deadline()
	return deadline.Add(-time.Millisecond), ok
}

func TestClientThatSeesTheDeadlineFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := abandon.Wait(lagging{ctx}, abandon.NewLimit("it"), func() (int, error) {
			time.Sleep(time.Second - time.Millisecond)
			return 0, errors.New("i/o timeout")
		})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Wait = %v", err)
		}
	})
}

func TestNoCallIsMadeOnceTheContextHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for range 20 {
			_, err := abandon.Wait(ctx, abandon.NewLimit("it"), func() (int, error) { t.Error("it was made"); return 0, nil })
			if !errors.Is(err, context.Canceled) {
				t.Errorf("Wait = %v", err)
			}
		}
	})
}
