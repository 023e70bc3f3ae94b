package guard_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

// scripted returns a cached function whose caller says how the upstream replies.
func scripted[K comparable](ctx context.Context, maxKeys int, maxAge time.Duration) func(K, int, error) (guard.Result[int], error) {
	type reply struct {
		value int
		err   error
	}
	cb := circuitbreaker.MustNew(settings{Classify: classify})
	cb.ForceClosed()
	get := guard.WrapResult(cb, func(ctx context.Context, _ K) (int, error) {
		r := ctx.Value(reply{}).(reply)
		return r.value, r.err
	}, guard.LastGood[K, int](maxKeys, maxAge))
	return func(key K, value int, err error) (guard.Result[int], error) {
		return get(context.WithValue(ctx, reply{}, reply{value, err}), key)
	}
}

func TestLastGoodIsStaleUntilMaxAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		get := scripted[string](t.Context(), 10, time.Minute)
		if r, err := get("a", 7, nil); r != (guard.Result[int]{Value: 7}) || err != nil {
			t.Errorf("fresh: %+v, %v", r, err)
		}
		for _, age := range []time.Duration{30 * time.Second, time.Minute} {
			time.Sleep(30 * time.Second)
			if r, err := get("a", 0, errDown); r != (guard.Result[int]{Value: 7, Cause: errDown, Stale: true, Age: age}) || err != nil {
				t.Errorf("after %v: %+v, %v", age, r, err)
			}
		}
		time.Sleep(time.Nanosecond)
		if r, err := get("a", 0, errDown); r != (guard.Result[int]{}) || !errors.Is(err, errDown) {
			t.Errorf("too old: %+v, %v", r, err)
		}
	})
}

func TestLastGoodAgreesWithAPlainModel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxKeys, maxAge = 4, 20 * time.Second
		type entry struct {
			key, value int
			at         time.Time
		}
		var model []entry // least recently used first
		get, random := scripted[int](t.Context(), maxKeys, maxAge), rand.New(rand.NewPCG(1, 2))
		for step := range 5000 {
			time.Sleep(time.Second)
			key, reply := random.IntN(7), []error{nil, nil, errDown, errDown, errNotFound}[random.IntN(5)]
			isKey := func(e entry) bool { return e.key == key }
			var old entry
			if i := slices.IndexFunc(model, isKey); i >= 0 {
				old = model[i]
			}
			model = slices.DeleteFunc(model, isKey)

			want, wantErr := guard.Result[int]{Value: step}, reply
			if reply == nil {
				model = append(model[max(0, len(model)+1-maxKeys):], entry{key, step, time.Now()})
			} else if age := time.Since(old.at); errors.Is(reply, errDown) && age <= maxAge {
				model = append(model, old)
				want, wantErr = guard.Result[int]{Value: old.value, Cause: errDown, Stale: true, Age: age}, nil
			}
			if got, err := get(key, step, reply); got != want || !errors.Is(err, wantErr) {
				t.Fatalf("step %d: got %+v, %v, want %+v, %v", step, got, err, want, wantErr)
			}
		}
	})
}

func TestASlowReadDoesNotUndoALaterAnswer(t *testing.T) {
	const slowKey, none = -1, 0
	revoked := guard.Final(errNotFound)
	type reader = func(key, value int, err error)
	others := func(read reader, n int) {
		for key := range n {
			read(key, 0, revoked)
		}
	}
	for name, tt := range map[string]struct {
		meanwhile func(reader)
		want      int
	}{
		"nothing":                   {func(reader) {}, 1},
		"revoked":                   {func(read reader) { read(slowKey, 0, revoked) }, none},
		"newer value":               {func(read reader) { read(slowKey, 2, nil) }, 2},
		"revoked and given again":   {func(read reader) { read(slowKey, 0, revoked); read(slowKey, 2, nil) }, 2},
		"others revoked":            {func(read reader) { others(read, 1000) }, 1},
		"revoked, then some others": {func(read reader) { read(slowKey, 0, revoked); others(read, 1500) }, none},
		"revoked, then many others": {func(read reader) { read(slowKey, 0, revoked); others(read, 10_000) }, none},
	} {
		t.Run(name, func(t *testing.T) {
			cache := guard.LastGood[int, int](2, time.Hour)
			call := func(key int, fn func() (int, error)) int {
				v, _ := guard.Wrap(nil, func(context.Context, int) (int, error) { return fn() }, cache)(t.Context(), key)
				return v
			}
			read := func(key, value int, err error) { call(key, func() (int, error) { return value, err }) }
			cached := func() int { return call(slowKey, func() (int, error) { return none, errDown }) }

			if got := call(slowKey, func() (int, error) { tt.meanwhile(read); return 1, nil }); got != 1 {
				t.Errorf("the slow read's own caller got %d", got)
			}
			if got := cached(); got != tt.want {
				t.Errorf("the cache has %d, want %d", got, tt.want)
			}
			if read(slowKey, 3, nil); cached() != 3 {
				t.Error("a new read was not stored")
			}
		})
	}
}

func TestRevokedKeysTakeBoundedMemory(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	get, before := scripted[[128]byte](t.Context(), 10, time.Hour), heap()
	for i := range 50_000 {
		_, _ = get([128]byte{byte(i), byte(i >> 8)}, 0, errNotFound)
	}
	if grown := heap() - before; grown > 2<<20 {
		t.Errorf("50,000 keys of 128 bytes left %d bytes", grown)
	}
	runtime.KeepAlive(get)
}

func TestLastGoodKeepsNoFallbacksValue(t *testing.T) {
	get := guard.WrapResult(nil, returns("", errDown), guard.LastGood[string, string](1, time.Hour), guard.Default[string]("spare"))
	for range 2 {
		if r, _ := get(t.Context(), ""); r.Stale || r.Value != "spare" {
			t.Errorf("got %+v", r)
		}
	}
}

func TestNaNKeysTakeNoRoom(t *testing.T) {
	get := scripted[float64](t.Context(), 2, time.Hour)
	for _, key := range []float64{1, math.NaN(), math.NaN()} {
		_, _ = get(key, 7, nil)
	}
	if r, err := get(1, 0, errDown); r.Value != 7 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestLastGoodNeverMixesKeys(t *testing.T) {
	get := scripted[int](t.Context(), 4, time.Hour)
	var wg sync.WaitGroup
	for seed := range uint64(8) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 2000 {
				key := random.IntN(8)
				if r, err := get(key, key, []error{nil, errDown, errNotFound}[random.IntN(3)]); err == nil && r.Value != key {
					t.Errorf("key %d got %+v", key, r)
				}
			}
		})
	}
	wg.Wait()
}
