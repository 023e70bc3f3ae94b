package outagesim

import (
	"math"
	"slices"
	"time"
)

// A measure is one thing that is counted in a run.
type measure int

const (
	othersRefused  measure = iota // percent of the calls that had a fair chance
	wrongDecisions                // calls sent while most calls fail, and calls refused while most succeed
	downRefused                   // percent of the calls made while most calls fail
	inTime                        // answers in time, as a percentage of what was possible
	medianWait                    // percent of the deadline
	leastWait                     // the mean service time, as a percentage of the deadline
	lateRefusals                  // calls refused more than settlingTime after an overload
	measures
)

// figures hold each measure of a run. Those of other families are zero.
type figures [measures]float64

// A scorer hears of each call of a run as it ends.
type scorer interface {
	add(result)
	figures() figures
}

const settlingTime = 5 * time.Second

// A ratio counts calls, and those of them that were refused.
type ratio struct{ calls, refusals float64 }

func (r *ratio) add(f fate) {
	if r.calls++; f == refused {
		r.refusals++
	}
}

func (r *ratio) percent() float64 { return 100 * r.refusals / max(1, r.calls) }

// A workingScore leaves out the culprits' calls, and those made while the upstream is really down.
type workingScore struct {
	down   timeline
	others ratio
}

func (s *workingScore) add(r result) {
	if !r.culprit && !s.down.troubled(r.sent) {
		s.others.add(r.fate)
	}
}

func (s *workingScore) figures() figures { return figures{othersRefused: s.others.percent()} }

type outageScore struct {
	down               timeline // when most calls fail
	whileUp, whileDown ratio
}

func (s *outageScore) add(r result) {
	if s.down.troubled(r.sent) {
		s.whileDown.add(r.fate)
	} else {
		s.whileUp.add(r.fate)
	}
}

func (s *outageScore) figures() figures {
	return figures{
		wrongDecisions: s.whileUp.refusals + s.whileDown.calls - s.whileDown.refusals,
		downRefused:    s.whileDown.percent(),
	}
}

// An overloadScore counts the answers that come during the spell, shifted by one service time since none can come
// sooner. The waits are those of the calls sent during the spell that were served or timed out: a quick error would
// flatter the median.
type overloadScore struct {
	from, to          time.Duration
	possible          float64 // answers a second
	service, deadline time.Duration

	answers, late float64
	waits         []time.Duration
}

func (s *overloadScore) add(r result) {
	during := func(at time.Duration) bool { return s.from <= at && at < s.to }
	if r.fate == served && during(r.ended-s.service) {
		s.answers++
	}
	if (r.fate == served || r.fate == givenUp) && during(r.sent) {
		s.waits = append(s.waits, r.ended-r.sent)
	}
	if r.fate == refused && r.sent > s.to+settlingTime {
		s.late++
	}
}

func (s *overloadScore) figures() figures {
	return figures{
		inTime:       100 * s.answers / (s.possible * (s.to - s.from).Seconds()),
		medianWait:   100 * float64(median(s.waits)) / float64(s.deadline),
		leastWait:    100 * float64(s.service) / float64(s.deadline),
		lateRefusals: s.late,
	}
}

// median sorts waits. Of none it is 0.
func median(waits []time.Duration) time.Duration {
	if len(waits) == 0 {
		return 0
	}
	slices.Sort(waits)
	return waits[len(waits)/2]
}

func mean(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}

// score is the geometric mean of (wrong decisions + 10). The 10 keeps a row with next to none from deciding it.
func score(wrong []float64) float64 {
	logs := make([]float64, len(wrong))
	for i, v := range wrong {
		logs[i] = math.Log(v + 10)
	}
	return math.Exp(mean(logs))
}
