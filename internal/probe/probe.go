// Package probe leases the slots of a half-open breaker and counts its probes' votes.
package probe

import (
	"slices"
	"sync"
	"time"
)

// A Probe is one trial call.
type Probe struct {
	expires time.Time
	spent   bool // it has voted or abstained
}

// A Trial is the probes of one half-open generation. The zero value is ready to use.
type Trial struct {
	mu                  sync.Mutex
	holders             []*Probe
	successes, failures int
	decided             bool
}

// Lease takes one of slots for at most term. It returns nil if none is free, or the trial is decided.
func (p *Trial) Lease(slots int, term time.Duration) *Probe {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.holders) >= slots {
		p.holders = slices.DeleteFunc(p.holders, func(h *Probe) bool { return h.spent || !now.Before(h.expires) })
	}
	if p.decided || len(p.holders) >= slots {
		return nil
	}
	probe := &Probe{expires: now.Add(term)}
	p.holders = append(p.holders, probe)
	return probe
}

// For casts a vote for closing, and reports whether it decided the trial by being the last one needed.
func (p *Trial) For(probe *Probe, needed int) bool { return p.vote(probe, &p.successes, needed) }

// Against is For, for opening again.
func (p *Trial) Against(probe *Probe, needed int) bool { return p.vote(probe, &p.failures, needed) }

// Abstain frees the probe's slot without a vote.
func (p *Trial) Abstain(probe *Probe) {
	p.mu.Lock()
	defer p.mu.Unlock()
	probe.spent = true
}

// vote frees the slot. A probe has one vote, which it keeps when its lease runs out.
func (p *Trial) vote(probe *Probe, side *int, needed int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if probe.spent || p.decided {
		return false
	}
	probe.spent = true
	*side++
	p.decided = *side >= needed
	return p.decided
}
