package fleetsim

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

var seeds = flag.Uint64("seeds", 1, "how many times to play each scene; 1 is the short run")

const processes = 30

// eachRate gives a test the time for which every process runs before the fault, so that it has had some successes, and
// a length of time in which the fleet makes enough calls to judge by.
func eachRate(t *testing.T, test func(t *testing.T, rate float64, warmUp, enough time.Duration)) {
	for _, c := range []struct {
		rate           float64
		warmUp, enough time.Duration
	}{{0.1, time.Minute, 5 * time.Minute}, {1, 30 * time.Second, 2 * time.Minute}, {50, 3 * time.Second, 15 * time.Second}} {
		t.Run(fmt.Sprint(c.rate, " calls a second"), func(t *testing.T) {
			t.Parallel()
			test(t, c.rate, c.warmUp, c.enough)
		})
	}
}

// compare returns the mean score of the shared processes and of the unshared. A quiet scene whose score varies by
// chance is played three times as often.
func compare(t *testing.T, s scene, varies bool, score func(result) float64) (shared, unshared float64) {
	plays := *seeds
	if varies && s.rate <= 1 {
		plays *= 3
	}
	for seed := range plays {
		shared += score(s.play(t, seed, true))
		unshared += score(s.play(t, seed, false))
	}
	return shared / float64(plays), unshared / float64(plays)
}

func failIf(broken bool) fate {
	if broken {
		return fail
	}
	return serve
}

func TestPartialFaultsSpareHealthyHosts(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name     string
		broken   func(call) bool
		restarts time.Duration
		varies   bool
	}{
		{"a shard in three dies", func(c call) bool { return c.luck < 1.0/3 }, 0, true},
		{"a host is cut off", func(c call) bool { return c.process == 0 }, 0, false},
		{"a cut-off host restarts every 4 s", func(c call) bool { return c.process == 0 }, 4 * time.Second, false},
		{"a zone in three is cut off", func(c call) bool { return c.process < processes/3 }, 0, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			eachRate(t, func(t *testing.T, rate float64, warmUp, enough time.Duration) {
				s := scene{
					processes: processes, rate: rate, length: warmUp + enough,
					upstream: func(k call) fate { return failIf(k.at >= warmUp && c.broken(k)) },
					restarts: c.restarts,
				}
				shared, unshared := compare(t, s, c.varies, func(r result) float64 {
					good := func(o outcome) bool { return o.at >= warmUp && o.fate == serve }
					return 100 * r.count(func(o outcome) bool { return good(o) && o.refused }) / r.count(good)
				})
				t.Logf("good calls refused: %.2f%% shared, %.2f%% unshared", shared, unshared)
				if shared > 1 {
					t.Error("the target is 1%")
				}
			})
		})
	}
}

// wrongDecisions counts the calls that were let through to fail, and those refused that would have been served.
func wrongDecisions(r result) float64 {
	return r.count(func(o outcome) bool { return o.refused == (o.fate == serve) })
}

func TestRealOutageCostsLessShared(t *testing.T) {
	t.Parallel()
	eachRate(t, func(t *testing.T, rate float64, warmUp, _ time.Duration) {
		var allShared, allUnshared float64
		for _, length := range []time.Duration{10 * time.Second, time.Minute, 5 * time.Minute} {
			if *seeds == 1 && rate*length.Seconds() > 5000 {
				continue // too long for the short run
			}
			shared, unshared := compare(t, scene{
				processes: processes, rate: rate, length: warmUp + length + min(time.Minute, time.Duration(400/rate)*time.Second),
				upstream: func(c call) fate { return failIf(c.at >= warmUp && c.at < warmUp+length) },
			}, *seeds > 1, wrongDecisions) // one play is enough to check the target, but not to give a figure
			t.Logf("wrong decisions in %v: %.0f shared, %.0f unshared, ratio %.2f", length, shared, unshared, shared/unshared)
			allShared, allUnshared = allShared+shared, allUnshared+unshared
		}
		if t.Logf("in all: ratio %.2f", allShared/allUnshared); allShared > 0.6*allUnshared {
			t.Error("the target is 0.6")
		}
	})
}

// busyOutage is an outage that begins after two seconds and does not end.
func busyOutage(processes int, length time.Duration, f fate) scene {
	return scene{processes: processes, rate: 50, length: length, upstream: func(c call) fate {
		return map[bool]fate{true: f}[c.at >= 2*time.Second]
	}}
}

func TestFewProbesInEachPeriod(t *testing.T) {
	t.Parallel()
	const period, from = 2 * time.Second, 5 * time.Second
	for _, c := range []struct {
		name    string
		fate    fate
		noHints bool
		target  float64
	}{{"probes fail", fail, false, 3}, {"probes hang", hang, false, 3}, {"probes fail, and the store has no hints", fail, true, 6}} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := busyOutage(100, 35*time.Second, c.fate)
			s.settings, s.noHints = circuitbreaker.Settings{OpenTimeout: period}, c.noHints
			var probes, periods float64
			for seed := range *seeds {
				var times []time.Duration
				for _, o := range s.play(t, seed, true).calls {
					if o.at >= from && !o.refused {
						times = append(times, o.at)
					}
				}
				// The probes of one period are closer to each other than to those of the next.
				slices.Sort(times)
				probes += float64(len(times))
				periods += float64(len(slices.CompactFunc(times, func(a, b time.Duration) bool { return (a - b).Abs() < period })))
			}
			t.Logf("%.1f probes in each of %.0f periods", probes/periods, periods)
			if probes > c.target*periods || periods < 5 {
				t.Errorf("the target is %v", c.target)
			}
		})
	}
}

func TestStoreLoadInAnOutageGrowsWithTheProcesses(t *testing.T) {
	t.Parallel()
	const length = 5 * time.Second
	each := func(processes int) float64 {
		operations := busyOutage(processes, length, fail).play(t, 0, true).operations
		operations = slices.DeleteFunc(operations, func(at time.Duration) bool { return at < 2*time.Second || at >= length })
		n := float64(len(operations)) / float64(processes) / (length - 2*time.Second).Seconds()
		t.Logf("%d processes: %.1f operations a second each", processes, n)
		return n
	}
	n := 100
	if *seeds == 1 {
		n = 30
	}
	if few, many := each(n), each(10*n); many > 1.5*few {
		t.Error("the load grows faster than the fleet")
	}
}
