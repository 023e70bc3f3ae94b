package worlds

import "time"

// work is what a call asks of the upstream.
type work struct {
	takes  time.Duration // until the answer; never, for a call that hangs
	err    error
	direct bool          // it needs no worker
	stream time.Duration // how long it goes on after a good answer
}

var hang = work{takes: never, direct: true}

// An upstream answers calls. If it has workers, they take calls from one queue in order; unless it is told otherwise,
// the queue has no limit, and they finish calls whose callers have given up.
type upstream struct {
	work    func(*call) work
	workers int // 0 for no queue

	weak        span // in this span it has only weakWorkers
	weakWorkers int

	pausing           span // in this span it answers nothing for pause, once in every pauseEvery
	pause, pauseEvery time.Duration

	skips    bool          // it drops a queued call whose caller has given up
	slowsAt  int           // if set, a queue of this length doubles the time that work takes
	shedsAt  int           // if set, a call that would make the queue this long fails at once
	crashAt  int           // if set, a queue of this length fails every call that it holds
	restarts time.Duration // and every new call for this long
}

// mostSlowdown bounds the effect of slowsAt.
const mostSlowdown = 3

// answersAt returns when work that starts at a time is answered.
func (u *upstream) answersAt(start, takes time.Duration) time.Duration {
	if takes == never {
		return never
	}
	at := start + takes
	if !u.pausing.has(at) {
		return at
	}
	return at + max(0, u.pause-(at-u.pausing.from)%u.pauseEvery)
}

// A server is an upstream in one play.
type server struct {
	*upstream
	play      *play
	queue     []*call
	busy      int
	downUntil time.Duration // after a crash
	crashed   int           // the calls before this one in play.calls were made before the latest crash
	crashedAt time.Duration
}

func (s *server) start() {
	if s.weakWorkers > 0 && s.weak.to != never {
		s.play.at(s.weak.to, s.dispatch)
	}
}

func (s *server) idleWorkers() int {
	if s.weak.has(s.play.now) {
		return max(0, s.weakWorkers-s.busy)
	}
	return max(0, s.workers-s.busy)
}

// hasRoom reports whether one more call would leave at most room calls in the queue.
func (s *server) hasRoom(room int) bool { return len(s.queue) < room+s.idleWorkers() }

func (s *server) accept(c *call) {
	p := s.play
	if c.caller.work != nil {
		c.work = c.caller.work(c)
	} else {
		c.work = s.work(c)
	}
	c.hopeless = c.work.err != nil || s.answersAt(p.now, c.work.takes) >= c.givesUpAt()
	switch {
	case p.now < s.downUntil:
		c.work = work{takes: ms, err: errFailed, direct: true}
	case s.shedsAt > 0 && !c.work.direct && !s.hasRoom(s.shedsAt-1):
		c.work = work{takes: ms, err: errBusy, direct: true}
	}

	if s.workers == 0 || c.work.direct {
		if at := s.answersAt(p.now, c.work.takes); at < c.givesUpAt() {
			p.events.push(at, (*directAnswer)(c))
		} else if c.patience > 0 {
			p.events.push(c.givesUpAt(), (*giveUp)(c))
		}
		return
	}
	if s.idleWorkers() == 0 || c.hopeless {
		s.watchPatience(c)
	}
	s.queue = append(s.queue, c)
	s.dispatch()
	if s.crashAt > 0 && len(s.queue) >= s.crashAt {
		s.crash()
	}
}

func (s *server) watchPatience(c *call) {
	if c.patience > 0 {
		s.play.events.push(c.givesUpAt(), (*giveUp)(c))
	}
}

// dispatch gives each idle worker a call.
func (s *server) dispatch() {
	for s.idleWorkers() > 0 && len(s.queue) > 0 {
		c := s.queue[0]
		s.queue = s.queue[1:]
		if s.skips && c.fate != waiting {
			continue
		}
		takes := c.work.takes
		if s.slowsAt > 0 {
			takes = times(takes, min(mostSlowdown, 1+float64(len(s.queue))/float64(s.slowsAt)))
		}
		s.busy++
		s.play.events.push(s.answersAt(s.play.now, takes), (*workerAnswer)(c))
	}
}

func (s *server) crash() {
	p := s.play
	held := p.calls[s.crashed:]
	s.crashed, s.crashedAt, s.downUntil = len(p.calls), p.now, p.now+s.restarts
	s.queue, s.busy = nil, 0
	for _, c := range held {
		c.answer(errFailed)
	}
}

// A directAnswer is the event of an answer to a call that took no worker.
type directAnswer call

func (e *directAnswer) handle() { (*call)(e).answer(e.work.err) }

// A workerAnswer is the event of a worker finishing a call.
type workerAnswer call

func (e *workerAnswer) handle() {
	s := &e.play.server
	if s.crashed > 0 && e.sent <= s.crashedAt {
		return
	}
	s.busy--
	s.dispatch()
	(*call)(e).answer(e.work.err)
}
