package deploy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Rollout is how the edited workers will replace the running ones.
type Rollout int

// The rollouts.
const (
	// Rolling lets old and new workers meet, so it never lowers an RX segment.
	Rolling Rollout = iota
	// Together stops every old worker before a new one starts.
	Together
	// StageRX raises the RX segments and changes nothing else, so that TX can grow in a second rolling update.
	StageRX
)

func isSegment(name string) bool { return name == ucxenv.TXSegSize || name == ucxenv.RXSegSize }

func setsSegment(env ucxenv.Set) bool { return slices.ContainsFunc(env.Names(), isSegment) }

// A segment is one size that is in force.
type segment struct {
	size   unit.Bytes
	source Variable // zero for UCX's default
	doubt  string   // why size is only the default, standing in
}

func (env variables) segment(name string, fallback unit.Bytes) segment {
	s := segment{size: fallback, source: env[name]}
	switch size, err := ucxenv.ParseSize(s.source.Value); {
	case s.source.Unknown:
		s.doubt = "is settled only at run time"
	case err == nil:
		s.size = size
	case s.source.Name != "":
		s.doubt = fmt.Sprintf("is %q, which UCX does not read as a size", s.source.Value)
	}
	return s
}

func (s segment) where() string {
	return fmt.Sprintf("%s:%d: %s", s.source.File, s.source.Line, s.source.Name)
}

// An end is one running worker: a container together with its patches.
type end struct {
	goals        []*goal // the weakest first
	oldTX, oldRX segment
}

func endsOf(goals []*goal) []*end {
	var ends []*end
	patched := map[string]*end{}
	for _, g := range goals {
		if g.patch {
			patched[g.identity] = nil
		}
	}
	for _, g := range goals {
		e, isPatched := patched[g.identity]
		if e == nil {
			e = &end{}
			ends = append(ends, e)
		}
		if isPatched {
			patched[g.identity] = e
		}
		if g.patch {
			e.goals = append(e.goals, g)
		} else {
			e.goals = slices.Insert(e.goals, 0, g)
		}
	}
	for _, e := range ends {
		e.oldTX, e.oldRX = e.segments(func(g *goal) variables { return inForce(g.all()) })
		// Patches apply in an order that is not known here, so the largest counts.
		for _, g := range e.goals {
			if rx := inForce(g.all()).segment(ucxenv.RXSegSize, 0); rx.size > e.oldRX.size {
				e.oldRX = rx
			}
		}
	}
	return ends
}

func (e *end) worker() *Worker { return e.goals[0].Worker }

func (e *end) segments(envOf func(*goal) variables) (tx, rx segment) {
	env := variables{}
	for _, g := range e.goals {
		maps.Copy(env, envOf(g))
	}
	return env.segment(ucxenv.TXSegSize, ucxenv.DefaultTXSegment), env.segment(ucxenv.RXSegSize, ucxenv.DefaultRXSegment)
}

func (e *end) newSegments() (tx, rx segment) { return e.segments((*goal).after) }

// keepPairRules adjusts the goals of one deployment to its rollout, and checks the segments that result.
func (p *Plan) keepPairRules(goals []*goal, request Request) error {
	ends := endsOf(goals)
	// Where only one role is here, the other is taken to get what was asked for it.
	var absentTX, absentRX unit.Bytes
	if roles := rolesOf(goals); len(roles) == 1 {
		other := roles[0].Other()
		p.warnf("%s has no %s worker beside it in these files; give that role its env in the same update, or name its file too, "+
			"so that the pair can be checked", goals[0].Worker, other)
		absentTX, _ = ucxenv.ParseSize(request.Env.Of(other)[ucxenv.TXSegSize]) // 0 where it is not set
		absentRX, _ = ucxenv.ParseSize(request.Env.Of(other)[ucxenv.RXSegSize])
		if request.Env.Of(roles[0])[ucxenv.TXSegSize] != "" {
			absentRX = cmp.Or(absentRX, ucxenv.DefaultRXSegment)
		}
	}
	if request.Rollout != Together {
		if err := p.holdRX(ends, request.Rollout, absentTX); err != nil {
			return err
		}
	}
	if request.Rollout == StageRX {
		return nil
	}
	return p.checkSegments(ends, request.Rollout, absentTX, absentRX)
}

// holdRX keeps each RX segment from falling, and under StageRX makes it the only change.
func (p *Plan) holdRX(ends []*end, rollout Rollout, largestTX unit.Bytes) error {
	for _, e := range ends {
		tx, _ := e.newSegments()
		if rollout == StageRX && e.oldTX.source.Unknown {
			return finding.WithHint(fmt.Errorf("%s %s, so the RX segment that it needs is not known", e.oldTX.where(), e.oldTX.doubt),
				"write its present value there, and run again")
		}
		largestTX = max(largestTX, e.oldTX.size, tx.size)
	}
	for _, e := range ends {
		_, rx := e.newSegments()
		if e.oldRX.source.Unknown && (rx.doubt == "" || rollout == StageRX) {
			return finding.WithHint(fmt.Errorf("%s %s, so the edit might lower it while old workers still send", e.oldRX.where(), e.oldRX.doubt),
				"write its present value there, or give --restart-together if all workers stop before the new ones start")
		}
		oldRX := cmp.Or(e.oldRX.source.Value, ucxenv.FormatSize(e.oldRX.size))
		if e.oldRX.doubt != "" {
			oldRX = ucxenv.FormatSize(e.oldRX.size)
		}
		for _, g := range e.goals {
			switch {
			case rollout == StageRX:
				g.kept, g.env, g.additive = inForce(g.all()), ucxenv.Set{}, true
				if largestTX > e.oldRX.size {
					g.env[ucxenv.RXSegSize] = ucxenv.FormatSize(largestTX)
				}
			case rx.doubt == "" && rx.size < e.oldRX.size:
				g.env[ucxenv.RXSegSize] = oldRX
			}
		}
		if rollout == Rolling && rx.doubt == "" && rx.size < e.oldRX.size {
			p.warnf("%s keeps its RX segment of %s, above the %s asked for, so that old workers cannot crash it during a rolling "+
				"update; --restart-together lowers it", e.worker(), oldRX, ucxenv.FormatSize(rx.size))
		}
	}
	return nil
}

// An extreme is the largest or the smallest segment of a deployment.
type extreme struct {
	size  unit.Bytes
	owner string
}

func (p *Plan) checkSegments(ends []*end, rollout Rollout, absentTX, absentRX unit.Bytes) error {
	absent := string(ends[0].worker().Role.Other()) + " (not in these files)"
	newTX, newRX, oldRX := extreme{absentTX, absent}, extreme{absentRX, absent}, extreme{}
	var doubtful *segment
	changed := false
	for _, e := range ends {
		tx, rx := e.newSegments()
		owner := fmt.Sprintf("%s (%s:%d)", e.worker().Role, e.worker().File, e.worker().Line)
		for _, s := range []segment{tx, rx} {
			if s.doubt != "" {
				doubtful = &s
			}
		}
		changed = changed || tx.size != e.oldTX.size || rx.size != e.oldRX.size
		if tx.size >= newTX.size {
			newTX = extreme{tx.size, owner}
		}
		if newRX.size == 0 || rx.size <= newRX.size {
			newRX = extreme{rx.size, owner}
		}
		if oldRX.size == 0 || e.oldRX.size < oldRX.size {
			oldRX = extreme{e.oldRX.size, owner}
		}
	}
	switch {
	case doubtful != nil && changed:
		return finding.WithHint(fmt.Errorf("%s %s, so the new segment sizes cannot be checked against it", doubtful.where(), doubtful.doubt),
			"write a size there, or delete the variable, and run again")
	case doubtful != nil:
		p.warnf("%s %s, so the segment sizes were not checked", doubtful.where(), doubtful.doubt)
	case newTX.size > newRX.size:
		return finding.WithHint(fmt.Errorf("after the edit the TX segment of %s would be %s and the RX segment of %s only %s, which crashes the receiver",
			newTX.owner, ucxenv.FormatSize(newTX.size), newRX.owner, ucxenv.FormatSize(newRX.size)),
			"set %s to at least %s for both roles, or lower that TX segment", ucxenv.RXSegSize, ucxenv.FormatSize(newTX.size))
	case rollout == Rolling && changed && newTX.size > oldRX.size:
		p.warnf("the TX segment grows to %s, past the old RX segment of %s at %s: in a rolling update a new worker can crash an old one. "+
			"If these workers are running, first roll out the edit that --stage rx makes, or stop them all before starting the new ones",
			ucxenv.FormatSize(newTX.size), ucxenv.FormatSize(oldRX.size), oldRX.owner)
	}
	return nil
}
