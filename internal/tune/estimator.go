package tune

import (
	"fmt"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// A rateEstimator remembers the rates that trials have had, because NIXL has to be told a slice's size before it starts.
type rateEstimator struct {
	guess unit.Rate // for the first trial; zero if nothing is known of the link
	// best is keyed by settings: a slice that was too short understates the rate, and must not size the next.
	// latest is keyed only by whether segments are tuned.
	best, latest map[rateKey]unit.Rate
}

func newRateEstimator(guess unit.Rate) rateEstimator {
	return rateEstimator{guess: guess, best: map[rateKey]unit.Rate{}, latest: map[rateKey]unit.Rate{}}
}

type rateKey struct {
	settings string // empty in the keys of latest
	tuned    bool
	shape    int
}

func (s settings) rateKeys(shape int) (exact, similar rateKey) {
	_, tuned := s.env.Prefill[ucxenv.TXSegSize]
	return rateKey{fmt.Sprint(s.env, s.threads, s.transfer.Aged, s.multipath), tuned, shape}, rateKey{tuned: tuned, shape: shape}
}

// expected is zero if nothing is known.
func (p *rateEstimator) expected(s settings, shape int) unit.Rate {
	exact, similar := s.rateKeys(shape)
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
	if untuned, known := p.latest[rateKey{shape: shape}]; known {
		const usualGain = 5
		return min(guess, usualGain*untuned)
	}
	return guess
}

func (p *rateEstimator) record(s settings, shape int, rate unit.Rate) {
	exact, similar := s.rateKeys(shape)
	p.best[exact], p.latest[similar] = max(p.best[exact], rate), rate
}
