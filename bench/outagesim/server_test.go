package outagesim

import "time"

// A server is an upstream with a number of workers, who take calls from one queue in order. It works on calls whose
// callers have given up and, unless it is told otherwise, its queue has no limit.
type server struct {
	world       *world
	workers     int
	service     time.Duration // the mean time that a worker spends on a call
	slowService time.Duration // the service time during a slow spell, if there is one

	slowdown func() float64 // optional; multiplies the service time of a call that starts now
	turnAway func() error   // optional; an error to answer a new call with, at once

	queue   []*call
	working map[*call]bool
}

// capacity is in calls a second.
func (s *server) capacity() float64 { return float64(s.workers) / s.service.Seconds() }

func (s *server) accept(c *call) {
	if s.turnAway != nil {
		if err := s.turnAway(); err != nil {
			c.replyAfter(c.takes(ms), err)
			return
		}
	}
	s.queue = append(s.queue, c)
	s.dispatch()
}

// dispatch gives each idle worker a call.
func (s *server) dispatch() {
	for len(s.working) < s.workers && len(s.queue) > 0 {
		c := s.queue[0]
		s.queue = s.queue[1:]
		s.working[c] = true
		s.world.at(s.world.now+s.timeFor(c), func() {
			delete(s.working, c)
			c.reply(nil)
			s.dispatch()
		})
	}
}

func (s *server) timeFor(c *call) time.Duration {
	d := c.about(s.service)
	if s.slowdown != nil {
		d = times(d, s.slowdown())
	}
	return d
}

// setWorkers lets workers who are no longer wanted finish their calls.
func (s *server) setWorkers(n int) {
	s.workers = n
	s.dispatch()
}

// failAll ends every call that the server holds with an error.
func (s *server) failAll() {
	for c := range s.working {
		c.reply(errDown)
	}
	for _, c := range s.queue {
		c.reply(errDown)
	}
	clear(s.working)
	s.queue = nil
}
