package statuspage_test

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

var errSecret = errors.New("a secret")

// at returns a time on the day on which synctest's clock starts.
func at(timeOfDay string) time.Time { return must(time.Parse(time.DateTime, "2000-01-01 "+timeOfDay)) }

func between(from, to string) bool {
	return !time.Now().Before(at(from)) && time.Now().Before(at(to))
}

// callUntil makes five calls a second. Each fails if fails says so, which is given the call's number.
func callUntil(end string, cb *circuitbreaker.CircuitBreaker, fails func(int) bool) {
	for i, stop := 0, at(end); time.Now().Before(stop); i++ {
		_ = cb.Run(context.Background(), func(context.Context) error { return map[bool]error{true: errSecret}[fails(i)] })
		time.Sleep(200 * time.Millisecond)
	}
}

// fixed are settings whose decisions a test can work out by hand.
var fixed = settings{ConsecutiveFailures: 6, OpenTimeout: 2900 * time.Millisecond, MaxProbes: 1, ProbeFailures: 1}

func afternoon(t *testing.T) *circuitbreaker.Group { return afternoonWith(t, fixed) }

// afternoonWith runs six breakers from 14:05 to 14:20 UTC in virtual time.
func afternoonWith(t *testing.T, s settings) *circuitbreaker.Group {
	const end = "14:20:00"
	time.Sleep(time.Until(at("14:05:00")))
	group := newGroup(s)
	var wg sync.WaitGroup
	defer wg.Wait()
	for name, fails := range map[string]func(int) bool{
		"https://orders.example":   func(int) bool { return false },
		"https://users.example":    func(i int) bool { return i%2 == 0 },
		"https://search.example":   func(int) bool { return between("14:07:00", "14:09:00") || between("14:14:00", "14:14:40") },
		"https://payments.example": func(int) bool { return between("14:18:27", end) },
		"https://legacy.example":   func(int) bool { return false },
	} {
		wg.Go(func() { callUntil(end, group.Get(name), fails) })
	}
	time.Sleep(time.Until(at("14:10:00")) + time.Millisecond)
	group.Get("https://legacy.example").ForceOpen()

	time.Sleep(time.Until(at("14:16:00")))
	stock := group.Get("https://stock.example")
	configure(stock, fixed)
	stock.TripWithCause(0, errSecret)
	callUntil("14:19:57", stock, func(int) bool { return true })
	time.Sleep(2500 * time.Millisecond)
	must(stock.Allow(context.WithoutCancel(t.Context())))
	return group
}

// serveMoment serves the real page, and always the JSON that the group gave at the end of a story in virtual time.
func serveMoment(t *testing.T, story func(*testing.T) *circuitbreaker.Group) (url string) {
	var report []byte
	synctest.Test(t, func(t *testing.T) {
		report = record(breakerhttp.StatusHandler(story(t).All()), "/?sort=concern").Body.Bytes()
	})
	page := breakerhttp.StatusHandler(newGroup(settings{}).All())
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("format") == "json" {
			_, _ = w.Write(report)
			return
		}
		page.ServeHTTP(w, r)
	})).URL + "/"
}
