package worlds

import "testing"

// TestShortRun holds the default rule to its losses in the first tuning worlds of each family. Keep each bound just
// above what -v prints, so that a change for the worse is noticed.
func TestShortRun(t *testing.T) {
	for _, b := range []struct {
		name         string
		family       family
		worlds       int
		mean, harmed float64 // at most, in percent
	}{
		{"works", works, 60, 6, 15},
		{"down", down, 40, 26, 100},
		{"overloaded", overloaded, 30, 58, 90},
		{"retries", overloaded.withRetries(true), 5, 70, 100},
		{"background", besideUsers(true), 5, 92, 100},
	} {
		t.Run(b.name, func(t *testing.T) {
			got := summarize(judge(t, b.family, 1, b.worlds, nil, ours)[0])
			expect(t, got.mean <= b.mean && got.harmed <= b.harmed, "%v; want at most %g%% and %g%%", got, b.mean, b.harmed)
		})
	}
}
