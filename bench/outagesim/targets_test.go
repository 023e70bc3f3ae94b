package outagesim

import (
	"slices"
	"strings"
	"testing"
)

// TestShortRun holds our breaker to the targets of TestReport, with one seed and without most of the busiest rows.
// One seed is noisy, and the breaker's jitter is not seeded, so each bound has room.
func TestShortRun(t *testing.T) {
	for _, c := range []struct {
		family     family
		maxRate    float64
		also       []string // busier rows, by a part of their names
		contenders []contender
		room       float64 // the share by which a figure may pass its ceiling, up to 10 points
	}{
		{families[0], 100, []string{"shard in three dies", "RetryAt, across", "on a new breaker", "10 s deadline"}, []contender{ours}, 1},
		// Of the peers, this one has the best score in the whole run.
		{families[1], 200, []string{"45 s deadline"}, []contender{ours, released, hystrix}, 0.25},
		{families[2], 240, []string{"30 processes, 3 times", "crashes", "slows as"}, []contender{ours}, 0.2},
	} {
		t.Run(c.family.name, func(t *testing.T) {
			rows := slices.DeleteFunc(slices.Clone(c.family.rows), func(s scenario) bool {
				return s.rate > c.maxRate && !slices.ContainsFunc(c.also, func(part string) bool { return strings.Contains(s.name, part) })
			})
			for _, g := range c.family.targets(simulate(t, rows, c.contenders, 1, fullSize), ours) {
				if g.atLeast {
					g.bound -= 5 // every floor is a percentage
				} else {
					g.bound += min(c.room*g.bound, 10)
				}
				if g.met() {
					t.Log(g)
				} else {
					t.Error(g)
				}
			}
		})
	}
}
