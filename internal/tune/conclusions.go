package tune

import (
	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/probe"
)

// conclusions holds the pick against the user's env, against 1m segments alone and against the network.
func (t *tuning) conclusions() *result.Search {
	pick := t.outcome.Pick
	search := &result.Search{
		AgainstBase: t.againstBase(), Limit: t.networkLimit(),
		PastedBeatsEnv: len(pick.Required()) < len(pick) && t.beats(t.pasted, pick.Required()),
	}
	for _, name := range t.outcome.Unsettled {
		search.Undecided = append(search.Undecided, t.undecided(name))
	}
	return search
}

func (t *tuning) beats(a, b race.Config) bool {
	return t.outcome.Candidate(b).Usable() && t.outcome.Compare(a, b).Verdict == race.Gain
}

func (t *tuning) againstBase() result.BaseOutcome {
	switch {
	case t.base == nil:
		return ""
	case !t.outcome.Candidate(t.base).Usable():
		return result.BaseFailed
	case t.beats(t.assured(), t.base):
		return result.BeatsBase
	case t.beats(t.base, t.assured()) && !t.base.MayBePicked():
		return result.BasePinsTooMuch
	}
	return result.TiesBase
}

// undecided says how far the runs got with a knob, or with a baseline that was ahead of the pick.
func (t *tuning) undecided(name string) result.Effect {
	e := t.outcome.Effects[name]
	for _, baseline := range []race.Config{t.pasted, t.base} {
		if c := t.outcome.Compare(baseline, t.outcome.Pick); baseline.Name() == name && c.Promising() {
			e.Comparison, e.Against = c, label(t.outcome.Pick)
		}
	}
	if e.Rounds == 0 {
		return result.Effect{Setting: name, Verdict: result.NotTried}
	}
	return result.Effect{Setting: name, Verdict: result.TooNoisy, Ratio: e.Ratio(), Against: e.Against, Rounds: e.Rounds}
}

// nearLimit is the share of a limit from which a rate counts as held down by it.
const nearLimit = 0.9

// networkLimit is nil unless the network holds the rate down.
func (t *tuning) networkLimit() *result.NetworkLimit {
	link, rate := t.link, t.candidate(t.assured()).Slowest()
	switch {
	case link.Loopback:
	case len(link.Paths) > 1 && stripes(t.harness) && link.AllPaths > 0 && rate >= nearLimit*link.AllPaths:
		return &result.NetworkLimit{Of: result.AllLinks, Rate: link.AllPaths}
	case link.MultiFlowLimit == probe.LimitLink && rate >= nearLimit*link.MultiFlow:
		return &result.NetworkLimit{Of: result.OneLink, Rate: max(link.MultiFlow, link.SingleFlow)}
	case link.SingleFlowLimit == probe.LimitFlow && rate >= nearLimit*link.SingleFlow && rate < link.SingleFlow/nearLimit:
		return &result.NetworkLimit{Of: result.EachFlow, Rate: link.SingleFlow}
	}
	return nil
}
