package timer

import (
	"testing"
	"testing/synctest"
	"time"
)

// A stopped timer stands for one that is late, as in a process that was suspended.
func TestCheckDoesNotWaitForALateTimer(t *testing.T) {
	for name, c := range map[string]struct {
		checks  int
		stopped time.Duration
	}{
		"quiet, suspended all along":   {carefulChecks - 1, 0},
		"busy, late by under a second": {2 * carefulChecks, time.Minute - near},
	} {
		synctest.Test(t, func(t *testing.T) {
			var a Alarm
			a.Set(time.Now().Add(time.Minute), func() { t.Error("it rang") })
			for range c.checks {
				if a.Check() {
					t.Fatal("it passed early")
				}
			}
			time.Sleep(c.stopped)
			synctest.Wait()
			a.timer.Stop()
			time.Sleep(time.Minute - c.stopped)
			if !a.Check() {
				t.Errorf("%s: the deadline has not passed", name)
			}
			if a.PutOff(time.Now().Add(time.Hour)) || !a.Passed() {
				t.Errorf("%s: a deadline that had passed was put off", name)
			}
		})
	}
}
