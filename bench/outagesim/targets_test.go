package outagesim

import (
	"slices"
	"strings"
	"testing"
)

// TestShortRun holds our breaker to the targets of TestReport, with few seeds and without most of the busiest rows.
// That is noisy, so each bound has room.
func TestShortRun(t *testing.T) {
	for _, c := range []struct {
		family     family
		maxRate    float64
		also       []string // busier rows, by a part of their names
		contenders []contender
		seeds      uint64
		room       float64 // the share by which a figure may pass its ceiling, up to 10 points
	}{
		{families[0], 0, []string{"RetryAt, across a 5 s outage, 250", "tenth fail at one instant"}, []contender{ours}, 1, 1},
		{families[0], 0, []string{"across a 5 s outage, 10/s", "before any success", "1 s outage, 5/s"}, []contender{ours}, 2, 9},
		{families[0], 0, []string{"often, 10/s", "ms, 10/s", "60, 1/s", "minute, 1/s", "hedge, 1/s"}, []contender{ours}, 1, 2},
		// Of the peers, this one has the best score in the whole run.
		{families[1], 200, []string{"45 s deadline"}, []contender{ours, released, hystrix}, 1, 0.25},
		{families[2], 0, []string{"crashes", "Retry-After", "stall"}, []contender{ours}, 1, 0.2},
	} {
		t.Run(c.family.name, func(t *testing.T) {
			rows := slices.DeleteFunc(slices.Clone(c.family.rows), func(s scenario) bool {
				return s.rate > c.maxRate && !slices.ContainsFunc(c.also, func(part string) bool { return strings.Contains(s.name, part) })
			})
			for _, g := range c.family.targets(simulate(t, rows, c.contenders, c.seeds, fullSize), ours) {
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
