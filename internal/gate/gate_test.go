package gate

import (
	"context"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const ms = time.Millisecond

func near(t *testing.T, what string, got, want float64) {
	t.Helper()
	if math.Abs(got-want) > 0.02*want {
		t.Errorf("%s: got %v, want about %v", what, got, want)
	}
}

func TestSlotsKeptForUsers(t *testing.T) {
	for limit, kept := range map[int]int{1: 0, 2: 1, 4: 2, 10: 3, 100: 10} {
		var s Slots
		for !s.crowded(limit) {
			s.Take(limit)
		}
		if got := limit - s.Held(); got != kept {
			t.Errorf("%d of %d are kept, want %d", got, limit, kept)
		}
		if s.crowded(0) || s.crowded(math.MaxInt) {
			t.Error("it is crowded with no limit to speak of")
		}
	}
}

func TestRampGrowsFromATenth(t *testing.T) {
	for elapsed, want := range map[time.Duration]float64{0: 100, 5 * time.Second: 550, 10 * time.Second: 1000} {
		admitted := 0.0
		for n := range uint64(1000) {
			if rampAdmits(n, elapsed, 10*time.Second, 0) {
				admitted++
			}
		}
		near(t, elapsed.String(), admitted, want)
	}
}

func TestWaiterDrawsLotsAtTheUsualRate(t *testing.T) {
	for rate, want := range map[float64]time.Duration{0: 100 * ms, 5: 100 * ms, 200: 5 * ms, 1e12: 1} {
		if got := lotLasts(rate); got != want {
			t.Errorf("at %v a second a lot lasts %v, want %v", rate, got, want)
		}
	}
}

func TestDemandLastsTenSeconds(t *testing.T) {
	var d demand
	if d.isRecent(time.Second) {
		t.Error("there is demand before any call")
	}
	d.note(time.Second)
	if !d.isRecent(11*time.Second-1) || d.isRecent(11*time.Second) {
		t.Error("it does not end after ten seconds")
	}
}

// A spender retries as often as its budget allows.
type spender struct {
	budget
	now   time.Duration
	calls uint64
}

func (s *spender) spendAll() (retries float64) {
	for ; s.allows(s.now, s.calls); retries++ {
		s.spend(s.now, s.calls)
		s.calls++
	}
	return retries
}

func TestBudget(t *testing.T) {
	for rate, want := range map[uint64]float64{0: 3, 100: 23, 10_000: 2003} {
		s := spender{budget: newBudget()}
		s.spendAll()
		retries := 0.0
		for range 100 * 100 {
			s.now += 10 * ms
			s.calls += rate / 100
			retries += s.spendAll()
		}
		if perSecond := retries / 100; perSecond > want || perSecond < 0.95*want {
			t.Errorf("beside %d calls a second there were %v retries, want nearly %v", rate, perSecond, want)
		}

		s.now += time.Hour
		s.calls += 3600 * rate
		if saved := s.spendAll(); saved > 5*want || saved < 5*want-1 {
			t.Errorf("an hour of %d calls a second saved %v retries, want five seconds' worth", rate, saved)
		}
	}
}

func TestPace(t *testing.T) {
	const plenty = 1 << 40
	near(t, "no usual rate", Pace(0, 0, 0), 0)
	near(t, "on a ramp", Pace(200, -time.Second, plenty), 200)
	near(t, "hardly any calls", Pace(0.01, 0, 0), 1)
	near(t, "after two doublings", Pace(200, 8*time.Second, plenty), 800)
	near(t, "no success", Pace(200, time.Minute-1, 0), 200)
	near(t, "no more successes than usual", Pace(200, 20*time.Second, 20*200), 1200)
	near(t, "after a minute", Pace(200, time.Minute, 0), 0)
}

func TestPacerMakesUpForLateTimersButNotForIdleness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pacer
		for _, c := range []struct {
			pause time.Duration
			want  int
		}{{0, 1}, {11 * ms, 11}, {12 * ms, 1}} {
			time.Sleep(c.pause)
			left := 0
			for p.take(1000) == 0 {
				left++
			}
			if left != c.want {
				t.Errorf("after %v, %d left at once, want %d", c.pause, left, c.want)
			}
		}
	})
}

func TestThousandLeaveWithinASecondWithNoPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lines, began := NewLines(), time.Now()
		var wg sync.WaitGroup
		for range 1000 {
			wg.Go(func() { _ = lines.Wait(context.Background(), 0, func() Answer { return Answer{Ready: true} }) })
		}
		wg.Wait()
		near(t, "seconds", time.Since(began).Seconds(), 0.75)
	})
}
