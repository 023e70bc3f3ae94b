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
		{"works", works, 200, 0.7, 4.5},
		{"down", down, 150, 19.6, 100},
		{"overloaded", overloaded, 150, 27.5, 100},
		{"retries", overloaded.withRetries(true), 20, 28, 100},
		{"background", besideUsers(true), 20, 62, 100},
	} {
		t.Run(b.name, func(t *testing.T) {
			got := summarize(judge(t, b.family, 1, b.worlds, nil, ours)[0])
			expect(t, got.mean <= b.mean && got.harmed <= b.harmed, "%v; want at most %g%% and %g%%", got, b.mean, b.harmed)
		})
	}
}
