package outagesim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// An overload is a spell in which a server is offered more than it can do. Before and after, it is offered calmLoad.
type overload struct {
	name     string
	load     float64 // the rate offered during the spell, over the server's full capacity
	workers  int
	service  time.Duration
	deadline time.Duration
	length   time.Duration // default: 2 min
	cold     bool          // there is no warm-up: the spell starts with the first call
	retries  int           // how often a caller repeats a call that timed out
	quirk    quirk         // optional
}

// A quirk changes how a server behaves, given the spell and the callers' deadline. It returns the share of the full
// capacity that the server has during the spell.
type quirk func(s *server, spell timeline, deadline time.Duration) (share float64)

const calmLoad = 0.5

var threefold = overload{load: 3, workers: 1, service: 10 * ms, deadline: time.Second}

var overloadRows = rowsOf(
	threefold,
	overload{name: "5 times as slow", load: calmLoad, workers: 8, service: 20 * ms, deadline: time.Second, quirk: slowSpell(5)},
	overload{name: "crashes and restarts cold", load: 2, workers: 4, service: 20 * ms, deadline: time.Second, quirk: crashes},
	overload{name: "sheds with Retry-After: 1", load: 1.1, workers: 10, service: 50 * ms, deadline: time.Second, quirk: sheds(retryAfter(time.Second))},
	overload{name: "20 times as slow", load: calmLoad, workers: 8, service: 15 * ms, deadline: time.Second, quirk: slowSpell(20)},
	overload{name: "a 10 s stall, then 3 retries a call", load: calmLoad, workers: 8, service: 20 * ms, deadline: time.Second, retries: 3, length: time.Minute, quirk: stalls},
)

func rowsOf(overloads ...overload) (rows []scenario) {
	for _, o := range overloads {
		rows = append(rows, o.row())
	}
	return rows
}

func (o overload) row() scenario {
	rate := o.load * float64(o.workers) / o.service.Seconds()
	name := fmt.Sprintf("%.4g/s on %d × %v, %v deadline", rate, o.workers, o.service, o.deadline)
	if o.load > 1 {
		name = fmt.Sprintf("%g times, %s", o.load, name)
	}
	if o.name != "" {
		name = o.name + ", " + name
	}
	if o.cold {
		name += ", from the first call"
	}
	return scenario{name, rate, o.play}
}

func (o overload) play(w *world) figures {
	const aftermath = 20 * time.Second
	// A scale changes the number of workers, so that the load stays as it is.
	workers := max(1, int(math.Round(float64(o.workers)*w.scale.rates*w.scale.times)))
	s := &server{world: w, workers: workers, service: w.scale.time(o.service), working: map[*call]bool{}}
	capacity, deadline := s.capacity(), w.scale.time(o.deadline)

	var from time.Duration
	if !o.cold {
		from = warmUp + 2*deadline
	}
	to := from + cmp.Or(o.length, 2*time.Minute)
	w.trouble = timeline{from, to}
	share := 1.0
	if o.quirk != nil {
		share = o.quirk(s, w.trouble, deadline)
	}

	callers := caller{upstream: s.accept, patience: o.deadline}
	var try func(d dice, retries int)
	try = func(d dice, retries int) {
		c := &call{caller: &callers, dice: d}
		if retries > 0 {
			c.then = func(err error) {
				if errors.Is(err, context.DeadlineExceeded) {
					try(d, retries-1)
				}
			}
		}
		w.send(c)
	}
	offer := func(load float64, from, to time.Duration) {
		if from < to {
			w.arrivals(load*capacity/w.scale.rates, from, to, func(d dice) { try(d, o.retries) })
		}
	}
	offer(calmLoad, 0, from)
	offer(o.load, from, to)
	offer(calmLoad, to, to+aftermath)

	score := overloadScore{from: from, to: to, possible: min(o.load, share) * capacity, service: max(s.service, s.slowService), deadline: deadline}
	return w.run(&score)
}

func slowSpell(factor float64) quirk {
	return func(s *server, spell timeline, _ time.Duration) float64 {
		s.slowService = times(s.service, factor)
		s.slowdown = func() float64 {
			if spell.troubled(s.world.now) {
				return factor
			}
			return 1
		}
		return 1 / factor
	}
}

// crashes kills the server when its queue holds one and a half deadlines' worth of work. It is down for 3 s, and then
// starts at a third of its speed and warms up over 10 s.
func crashes(s *server, _ timeline, deadline time.Duration) float64 {
	const downFor, warmsIn = 3 * time.Second, 10 * time.Second
	w, restart := s.world, -warmsIn
	s.slowdown = func() float64 { return max(1, 3-2*float64(w.now-restart)/float64(warmsIn)) }
	s.turnAway = func() error {
		if float64(len(s.queue)) > 1.5*s.capacity()*deadline.Seconds() {
			restart = w.now + downFor
			s.failAll()
		}
		if w.now < restart {
			return errDown
		}
		return nil
	}
	return 1
}

// sheds answers with err while the queue holds a call for each worker.
func sheds(err error) quirk {
	return func(s *server, _ timeline, _ time.Duration) float64 {
		s.turnAway = func() error {
			if len(s.queue) >= s.workers {
				return err
			}
			return nil
		}
		return 1
	}
}

// stalls stops the server for the 10 s before the spell. The overload is then its backlog and the callers' retries.
func stalls(s *server, spell timeline, _ time.Duration) float64 {
	all := s.workers
	s.world.at(spell[0]-10*time.Second, func() { s.setWorkers(0) })
	s.world.at(spell[0], func() { s.setWorkers(all) })
	return 1
}
