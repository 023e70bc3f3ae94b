package coretest

import (
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

func refusesSettings(t *testing.T, s Settings, want string) {
	t.Helper()
	_, fromNew := New(s)
	_, fromGroup := NewGroup(s, 0)
	fromMust, _ := Alone(func() { MustNew(s) }).(error)
	for _, err := range []error{fromNew, fromGroup, fromMust, MustNew(Settings{}).Configure(s)} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestEveryNegativeSettingIsRefused(t *testing.T) {
	for _, f := range reflect.VisibleFields(reflect.TypeFor[Settings]()) {
		var s Settings
		if v := reflect.ValueOf(&s).Elem().FieldByIndex(f.Index); v.CanInt() || v.CanFloat() {
			v.Set(reflect.ValueOf(-1).Convert(f.Type))
			refusesSettings(t, s, ": "+f.Name+" is -1")
		}
	}
	if _, err := NewGroup(Settings{}, -1); err == nil || !strings.Contains(err.Error(), "maxKeys is -1") {
		t.Errorf("got %v", err)
	}
}

func TestWrongSettingsAreRefused(t *testing.T) {
	rule := func(Counts) bool { return false }
	for want, s := range map[string]Settings{
		"FailureRate is NaN":                         {FailureRate: math.NaN()},
		"FailureRate is 50":                          {FailureRate: 50},
		"WindowCalls is 1000001":                     {FailureRate: 1, WindowCalls: 1_000_001},
		"Window is 1s and WindowCalls is 5":          {FailureRate: 1, Window: time.Second, WindowCalls: 5},
		"MinCalls is 6 and WindowCalls is 5":         {FailureRate: 1, MinCalls: 6, WindowCalls: 5},
		"Window is 1s":                               {Window: time.Second},
		"WindowCalls is 5":                           {ConsecutiveFailures: 3, WindowCalls: 5},
		"MinCalls is 5":                              {ReadyToTrip: rule, MinCalls: 5},
		"MaxOpenTimeout is 1s and OpenTimeout is 0s": {MaxOpenTimeout: time.Second},
		"MaxOpenTimeout is 1s and OpenTimeout is 2s": {MaxOpenTimeout: time.Second, OpenTimeout: 2 * time.Second},
	} {
		refusesSettings(t, s, want)
	}
}

func TestSettingsAtTheirLimitsAreTaken(t *testing.T) {
	for _, s := range []Settings{
		{FailureRate: 1, WindowCalls: 1_000_000},
		{FailureRate: 1, MinCalls: 5, WindowCalls: 5},
		{FailureRate: 1, Window: 1},
		{FailureRate: 1, Window: math.MaxInt64},
		{OpenTimeout: time.Second, MaxOpenTimeout: time.Second},
		{ProbeLease: math.MaxInt64, SlowCall: math.MaxInt64, CallTimeout: math.MaxInt64, MaxProbes: math.MaxInt},
	} {
		Bubble(t, s, func(t *testing.T, r *Rig) {
			Equal(t, r.Settings(), s)
			for range 20 {
				_ = r.Call(ErrDown)
			}
			Sleep(time.Hour)
			r.Calls(2, nil)
			Equal(t, len(r.Heard()), 3)
		})
	}
}
