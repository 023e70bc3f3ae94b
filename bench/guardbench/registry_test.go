package guardbench

import (
	"fmt"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker/registry"
)

func BenchmarkRegistry(b *testing.B) {
	for _, n := range []int{20, 200} {
		breakers, names, config := registry.New(nil), names(n), registry.Config{Overrides: registry.Overrides{}}
		for _, name := range names {
			breakers.Breaker(name)
			config.Overrides[name] = registry.Settings{CallTimeout: new(registry.Duration(time.Second))}
		}
		b.Run(fmt.Sprint("Breaker/", n), func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				breakers.Breaker(names[i%n])
			}
		})
		b.Run(fmt.Sprint("All/", n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				seen := 0
				for range breakers.All() {
					seen++
				}
				if seen != n {
					b.Fatal(seen)
				}
			}
		})
		b.Run(fmt.Sprint("Configure/", n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := breakers.Configure(config); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
