package gate

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/tally"
)

// A Priority converts to the root package's type of the same name.
type Priority uint8

// The priorities.
const (
	User Priority = iota
	Background
	Retry
	Essential
)

// GivesWay reports whether calls of this priority are refused before users' calls are.
func (p Priority) GivesWay() bool { return p == Background || p == Retry }

// A Reason is why a closed breaker has no room for a call.
type Reason uint8

// The reasons.
const (
	None Reason = iota
	RampingUp
	Limiting
	GivingWay
	OverBudget
	AtMaxConcurrent
)

// OverLimit returns the reason to give to a call of this priority for which a limit has no room.
func (p Priority) OverLimit() Reason {
	if p.GivesWay() {
		return GivingWay
	}
	return Limiting
}

// A Request is a call that asks for room, with what there is to know of its generation.
type Request struct {
	Priority      Priority
	MaxConcurrent int
	Limited       bool // the breaker has a limit on an overloaded upstream
	Slots         *Slots
	Tally         *tally.Tally
	Start         *time.Time
}

// age is a room's clock. It never reads 0.
func (q *Request) age() time.Duration { return time.Since(*q.Start) + 1 }

// A Room shares out what room one closed generation has: by RampUp, MaxConcurrent, priorities and the retry budget.
// The zero value is that of a breaker which has had no trouble.
type Room struct {
	wary      atomic.Bool  // it is ramping up or has had a failure lately
	givingWay atomic.Int32 // the calls of low priority that are waiting for the upstream, under a limit
	rampUp    time.Duration
	usualRate float64
	rations   atomic.Pointer[rations] // made when first needed, so that an idle breaker stays small
}

type rations struct {
	demand demand
	budget budget
}

func (r *Room) needRations() *rations {
	if r.rations.Load() == nil {
		r.rations.CompareAndSwap(nil, &rations{budget: newBudget()})
	}
	return r.rations.Load()
}

// AfterOutage paces waiters from usualRate, the successes a second before the outage, unless that is 0.
func (r *Room) AfterOutage(usualRate float64) { r.usualRate = usualRate }

// AfterRecovery begins the ramp, and the budget for the retries that the outage has left.
func (r *Room) AfterRecovery(rampUp time.Duration) {
	r.rampUp = rampUp
	r.wary.Store(true)
}

// Wary reports whether the ramp or the budget may apply.
func (r *Room) Wary() bool { return r.wary.Load() }

// Failed notes a failure.
func (r *Room) Failed() {
	if !r.wary.Load() {
		r.wary.Store(true)
	}
}

// Tick ends the wariness of a generation of that age, once there is no more reason for it.
func (r *Room) Tick(age time.Duration, failedLately bool) {
	r.wary.Store(failedLately || age < r.rampUp)
}

// Enter returns why there is no room for the call. If there is, and MaxConcurrent is set, it has taken a slot.
func (r *Room) Enter(q *Request) Reason {
	if q.Priority == User && r.isCrowded(q) {
		r.needRations().demand.note(q.age())
	}
	why := r.objection(q)
	if why != None || q.MaxConcurrent == 0 {
		return why
	}
	limit := q.MaxConcurrent
	if q.Priority == Essential {
		limit = math.MaxInt
	}
	if !q.Slots.Take(limit) {
		return AtMaxConcurrent
	}
	return None
}

func (r *Room) objection(q *Request) Reason {
	switch {
	case q.Priority == Essential:
		return None
	case r.isBudgeted(q) && !r.needRations().budget.allows(q.age(), q.Tally.Arrivals().Requests):
		return OverBudget
	case q.Priority.GivesWay() && r.isCrowded(q) && r.needRations().demand.isRecent(q.age()):
		return GivingWay
	case r.isRampingUp(q) && !r.rampAdmits(q):
		return RampingUp
	case q.MaxConcurrent > 0 && q.Slots.Held() >= q.MaxConcurrent:
		return AtMaxConcurrent
	}
	return None
}

func (r *Room) isBudgeted(q *Request) bool  { return q.Priority == Retry && (r.Wary() || q.Limited) }
func (r *Room) isRampingUp(q *Request) bool { return r.rampUp > 0 && r.Wary() && q.age() <= r.rampUp }

// isCrowded reports whether a call of low priority might take the room of a user's.
func (r *Room) isCrowded(q *Request) bool {
	return r.isRampingUp(q) || q.Slots.crowded(q.MaxConcurrent)
}

func (r *Room) rampAdmits(q *Request) bool {
	arrivals := q.Tally.Arrivals()
	return rampAdmits(arrivals.Requests+arrivals.Rejected, q.age(), r.rampUp, r.usualRate)
}

// Yielding returns how many of the waiting calls do not count against this one under a limit. So calls of low priority
// get only the room that users' calls leave.
func (r *Room) Yielding(q *Request) int {
	if q.Priority.GivesWay() {
		return 0
	}
	return int(r.givingWay.Load())
}

// Admitted takes a call that has entered and is about to run. If it reports true, call Answered when it stops waiting.
func (r *Room) Admitted(q *Request) (givesWay bool) {
	if r.isBudgeted(q) {
		r.needRations().budget.spend(q.age(), q.Tally.Arrivals().Requests)
	}
	if !q.Priority.GivesWay() || !q.Limited {
		return false
	}
	r.givingWay.Add(1)
	return true
}

// Answered follows Admitted.
func (r *Room) Answered() { r.givingWay.Add(-1) }

// Ask is Enter for a waiter, who takes nothing. Waiters go at a pace, or they would cause the next outage.
func (r *Room) Ask(q *Request) Answer {
	switch r.objection(q) {
	case None:
	case AtMaxConcurrent:
		return Answer{}
	case RampingUp:
		return Answer{In: lotLasts(r.usualRate)}
	default:
		return Answer{In: Recheck}
	}
	if r.usualRate == 0 {
		return Answer{Ready: true}
	}
	return Answer{Ready: true, Pace: Pace(r.usualRate, q.age()-r.rampUp, q.Tally.Progress().Successes)}
}
