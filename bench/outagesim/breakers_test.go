package outagesim

import (
	"context"
	"slices"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/bench/worlds/peers"
)

// A breaker is asked about one call. It returns a permit or a refusal.
type breaker func(context.Context) (permit, error)

// A permit hears how its call ended. Only ours have more methods.
type permit interface{ Done(error) }

type doneFunc func(error)

func (f doneFunc) Done(err error) { f(err) }

type contender struct {
	key   string // for -contenders
	name  string
	peer  bool
	start func() breaker
}

var (
	ours = contender{key: "ours", name: "circuitbreaker", start: func() breaker {
		return viaOurs(circuitbreaker.MustNew(circuitbreaker.Settings{}))
	}}
	released = contender{key: "released", name: "old defaults", start: func() breaker {
		return viaOurs(circuitbreaker.MustNew(circuitbreaker.Settings{ConsecutiveFailures: 6, MaxProbes: 1}))
	}}
	none = contender{key: "none", name: "no breaker", start: func() breaker {
		return func(context.Context) (permit, error) { return doneFunc(func(error) {}), nil }
	}}

	sony, hystrix, fsLimiter = peer("gobreaker"), peer("hystrix"), peer("limiter")

	contenders = []contender{ours, released, sony, peer("failsafe"), hystrix, peer("aegis"), peer("go-zero"), fsLimiter, peer("vegas"), none}
)

func peer(key string) contender {
	p := peers.All[slices.IndexFunc(peers.All, func(p peers.Peer) bool { return p.Key == key })]
	return contender{key: p.Key, name: p.Name, peer: true, start: func() breaker {
		ask := p.Start()
		return func(ctx context.Context) (permit, error) {
			done, refusal := ask(ctx)
			return doneFunc(done), refusal
		}
	}}
}

type ourPermit struct{ *circuitbreaker.Permit }

func (p ourPermit) Done(err error) { p.Permit.Done(err) }

func viaOurs(cb *circuitbreaker.CircuitBreaker) breaker {
	return func(ctx context.Context) (permit, error) {
		p, err := cb.Allow(ctx)
		return ourPermit{p}, err
	}
}
