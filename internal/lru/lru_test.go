package lru

import (
	"slices"
	"testing"
)

func TestByAgeReturnsTheValuesOfEveryRank(t *testing.T) {
	ranks := map[string]Rank{"forced": Never, "open": Last}
	m := New(2, Hooks[string]{Rank: func(key string) Rank { return ranks[key] }, Evicted: func(string) {}})
	for _, key := range []string{"forced", "open", "evicted", "new"} {
		m.Add(key, func() string { return key })
	}
	m.Locked(func() {
		if got, want := m.ByAge(), []string{"new", "open", "forced"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
