package worlds

import (
	"encoding/csv"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"time"
)

// A source schedules calls. What it draws must not depend on their fates, so that every play has the same calls.
type source func(*play, *rand.Rand)

func gapAt(rate float64, rng *rand.Rand) time.Duration { return times(sec, rng.ExpFloat64()/rate) }

// arrivals makes a call at each moment in a span that next returns, given the moment before.
func (p *play) arrivals(c *caller, in span, rng *rand.Rand, next func(time.Duration) time.Duration) {
	var arrive func()
	schedule := func(after time.Duration) {
		if at := next(after); at < in.to {
			p.at(at, arrive)
		}
	}
	arrive = func() {
		p.send(c, roll(rng), nil)
		schedule(p.now)
	}
	schedule(in.from)
}

// atRandom makes calls independently of each other, at a mean rate a second.
func atRandom(c *caller, in span, rate float64) source {
	return func(p *play, rng *rand.Rand) {
		p.arrivals(c, in, rng, func(after time.Duration) time.Duration { return after + gapAt(rate, rng) })
	}
}

// inBursts makes size calls once in every period, evenly over spread.
func inBursts(c *caller, in span, size int, every, spread time.Duration) source {
	return func(p *play, rng *rand.Rand) {
		made := 0
		p.arrivals(c, in, rng, func(time.Duration) time.Duration {
			burst, place := made/size, made%size
			made++
			return in.from + time.Duration(burst)*every + times(spread, float64(place)/float64(size))
		})
	}
}

// likeTrace makes calls as logs of real services show them: in spells whose lengths and rates have heavy tails, some
// of them silent. The shortest spell is given.
func likeTrace(c *caller, in span, rate float64, spell time.Duration) source {
	const silentShare, sigma, mostTimesMean, longestSpells = 0.3, 1.2, 20, 20
	return func(p *play, rng *rand.Rand) {
		spellEnd, spellRate := in.from, 0.0
		p.arrivals(c, in, rng, func(at time.Duration) time.Duration {
			for {
				if spellRate > 0 {
					if next := at + gapAt(spellRate, rng); next < spellEnd {
						return next
					}
				}
				at = spellEnd
				spellEnd += times(spell, min(longestSpells, math.Exp(rng.ExpFloat64()/1.5)))
				spellRate = rate * min(mostTimesMean, math.Exp(sigma*rng.NormFloat64()-sigma*sigma/2)/(1-silentShare))
				if rng.Float64() < silentShare {
					spellRate = 0
				}
			}
		})
	}
}

// A pool is a fixed number of workers, each of whom makes one call after another.
type pool struct {
	size    int
	think   time.Duration // the mean pause after a call that is served
	backOff time.Duration // and after any other
}

func (o pool) calling(c *caller, in span) source {
	return func(p *play, rng *rand.Rand) {
		for range o.size {
			own := rand.New(rand.NewPCG(rng.Uint64(), rng.Uint64()))
			var work func()
			rest := func(last *call) {
				pause := o.backOff
				if last.fate == served {
					pause = o.think
				}
				p.at(p.now+times(pause, 0.5+own.Float64()), work)
			}
			work = func() {
				if p.now < in.to {
					p.send(c, roll(own), rest)
				}
			}
			p.at(in.from+times(o.backOff, own.Float64()), work)
		}
	}
}

// A trace is a log of real calls, in order.
type trace []tracedCall

type tracedCall struct {
	at, took time.Duration
	ok       bool
}

// readTrace reads a CSV file with a header and the columns offset_ms, latency_ms and ok.
func readTrace(path string) (trace, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	r := csv.NewReader(f)
	r.FieldsPerRecord = 3
	rows, err := r.ReadAll()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var tr trace
	for i := 1; i < len(rows); i++ {
		var numbers [3]float64
		for j, text := range rows[i] {
			if numbers[j], err = strconv.ParseFloat(text, 64); err != nil {
				return nil, fmt.Errorf("%s, line %d: %w", path, i+1, err)
			}
		}
		c := tracedCall{at: times(ms, numbers[0]), took: times(ms, numbers[1]), ok: numbers[2] != 0}
		if len(tr) > 0 && c.at < tr.length() {
			return nil, fmt.Errorf("%s, line %d: the calls are out of order", path, i+1)
		}
		tr = append(tr, c)
	}
	if len(tr) == 0 || tr.length() <= 0 {
		return nil, fmt.Errorf("%s: the trace covers no time", path)
	}
	return tr, nil
}

func (tr trace) length() time.Duration { return tr[len(tr)-1].at }

// arriving repeats the trace's arrivals from a random place, sped up or slowed down to a mean rate.
func (tr trace) arriving(c *caller, in span, rate float64) source {
	stretch := float64(len(tr)) / tr.length().Seconds() / rate
	return func(p *play, rng *rand.Rand) {
		i := rng.IntN(len(tr))
		p.arrivals(c, in, rng, func(after time.Duration) time.Duration {
			before := tr[i].at
			i = (i + 1) % len(tr)
			return after + times(max(0, tr[i].at-before), stretch)
		})
	}
}
