package tune

import (
	"fmt"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// A pace remembers the rates that trials have had, for NIXL has to be told a slice's size before it starts.
type pace struct {
	guess unit.Rate // for the first trial; zero if nothing is known of the link
	// best is keyed by settings: a slice that was too short understates the rate, and must not size the next.
	// latest is keyed only by whether segments are tuned.
	best, latest map[paceKey]unit.Rate
}

func newPace(guess unit.Rate) pace {
	return pace{guess: guess, best: map[paceKey]unit.Rate{}, latest: map[paceKey]unit.Rate{}}
}

type paceKey struct {
	settings string // empty in the keys of latest
	tuned    bool
	shape    int
}

func (s settings) paceKeys(shape int) (exact, similar paceKey) {
	_, tuned := s.env.Prefill[ucxenv.TXSegSize]
	return paceKey{fmt.Sprint(s.env, s.threads, s.transfer.Aged, s.multipath), tuned, shape}, paceKey{tuned: tuned, shape: shape}
}

// expected is zero if nothing is known.
func (p *pace) expected(s settings, shape int) unit.Rate {
	exact, similar := s.paceKeys(shape)
	if rate, known := p.best[exact]; known {
		return rate
	}
	if rate, known := p.latest[similar]; known {
		return rate
	}
	// A slice that is far too long takes much of a budget, so the guess is kept to what each fragment's cost usually allows.
	const fragmentTime = 20 * time.Microsecond
	segments, _ := s.env.Prefill.Segments() // a trial with bad sizes is refused, whatever its slice
	list := s.lists()[shape]
	guess := min(p.guess, unit.RateOf(min(segments.TX, list.Bytes()/unit.Bytes(list.Count())), fragmentTime))
	if untuned, known := p.latest[paceKey{shape: shape}]; known {
		const usualGain = 5
		return min(guess, usualGain*untuned)
	}
	return guess
}

func (p *pace) record(s settings, shape int, rate unit.Rate) {
	exact, similar := s.paceKeys(shape)
	p.best[exact], p.latest[similar] = max(p.best[exact], rate), rate
}
