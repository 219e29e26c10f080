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
	// rates is keyed by settings and shape, and latest by whether segments are UCX's own and by shape.
	rates  map[paceKey][]unit.Rate
	latest map[paceKey]unit.Rate
}

type paceKey struct {
	kind  string
	shape int
}

func (s settings) paceKeys(shape int) (exact, similar paceKey) {
	_, tuned := s.env.Prefill[ucxenv.TXSegSize]
	return paceKey{fmt.Sprint(s.env, s.threads, s.transfer.Aged), shape}, paceKey{fmt.Sprint(tuned), shape}
}

// expected is zero if nothing is known.
func (p *pace) expected(s settings, shape int) unit.Rate {
	exact, similar := s.paceKeys(shape)
	if rates := p.rates[exact]; rates != nil {
		return unit.Quantile(rates, 0.5)
	}
	if rate, known := p.latest[similar]; known {
		return rate
	}
	// A slice that is far too long takes much of a budget, so the guess is kept to what each fragment's cost usually allows.
	const fragmentTime = 20 * time.Microsecond
	segments, _ := s.env.Prefill.Segments() // a trial with bad sizes is refused, whatever its slice
	list := s.lists()[shape]
	return min(p.guess, unit.RateOf(min(segments.TX, list.Bytes()/unit.Bytes(list.Count())), fragmentTime))
}

func (p *pace) record(s settings, shape int, rate unit.Rate) {
	exact, similar := s.paceKeys(shape)
	p.rates[exact], p.latest[similar] = append(p.rates[exact], rate), rate
}
