package worlds

import (
	"slices"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/bench/worlds/peers"
)

// A breaker is asked about one call. It returns a permit or a refusal.
type breaker struct {
	allow func(*call) (permit, error)
	ours  *circuitbreaker.CircuitBreaker // nil for a peer
}

// A permit hears how its call goes.
type permit interface {
	answered()
	done(error)
}

type doneFunc func(error)

func (f doneFunc) answered()      {}
func (f doneFunc) done(err error) { f(err) }

type contender struct {
	name         string
	start        func() breaker
	needsPresent bool // see peers.Peer
}

var (
	ours = contender{name: "ours", start: startOurs}
	none = contender{name: "none", start: func() breaker { return breaker{allow: allowAll} }}

	contenders = slices.Concat([]contender{ours}, thePeers(), []contender{none})
)

func thePeers() (cs []contender) {
	for _, peer := range peers.All {
		cs = append(cs, contender{name: peer.Key, needsPresent: peer.NeedsPresent, start: func() breaker {
			ask := peer.Start()
			return breaker{allow: func(c *call) (permit, error) {
				done, refusal := ask(c)
				return doneFunc(done), refusal
			}}
		}})
	}
	return cs
}

func allowAll(*call) (permit, error) { return doneFunc(func(error) {}), nil }

type ourPermit struct{ *circuitbreaker.Permit }

func (p ourPermit) answered()      { p.Answered() }
func (p ourPermit) done(err error) { p.Done(err) }

func startOurs() breaker {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{})
	return breaker{ours: cb, allow: func(c *call) (permit, error) {
		if c.byDo {
			return c.play.runners.do(c, cb)
		}
		p, err := cb.Allow(c)
		return ourPermit{p}, err
	}}
}
