package deploy

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

func isSegment(name string) bool { return name == ucxenv.TXSegSize || name == ucxenv.RXSegSize }

func setsSegment(env ucxenv.Set) bool { return slices.ContainsFunc(env.Names(), isSegment) }

// A segment is one size that is in force.
type segment struct {
	size       unit.Bytes
	source     worker.Variable // zero for UCX's default
	whyUnknown string          // why the real size is not known, in which case size is UCX's default
}

func segmentOf(v worker.Variable, fallback unit.Bytes) segment {
	s := segment{size: fallback, source: v}
	if v.Name == "" {
		return s
	}
	switch size, err := ucxenv.ParseSize(s.source.Value); {
	case s.source.Unknown:
		s.whyUnknown = "is settled only at run time"
	case err == nil:
		s.size = size
	default:
		s.whyUnknown = "has a value that UCX does not read as a size"
	}
	return s
}

func (s segment) where() string {
	return fmt.Sprintf("%s:%d: %s", s.source.File, s.source.Line, s.source.Name)
}

// A deployedWorker is one worker as it runs: a container together with its patches.
type deployedWorker struct {
	goals        []*goal // the lowest precedence first
	oldTX, oldRX segment
	// largestRX is the largest that any of its parts has. Patches apply in an order that is not known here.
	largestRX segment
}

func deployedWorkers(goals []*goal) []*deployedWorker {
	var ends []*deployedWorker
	patched := map[string]*deployedWorker{}
	for _, g := range goals {
		if g.patch {
			patched[g.identity] = nil
		}
	}
	for _, g := range goals {
		e, isPatched := patched[g.identity]
		if e == nil {
			e = &deployedWorker{}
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
		e.oldTX, e.oldRX = e.segments((*goal).before)
		e.largestRX = e.oldRX
		for _, g := range e.goals {
			if rx := segmentOf(g.before(ucxenv.RXSegSize), 0); rx.size > e.largestRX.size {
				e.largestRX = rx
			}
		}
	}
	return ends
}

func (e *deployedWorker) worker() *Server { return e.goals[0].Server }

func (e *deployedWorker) servers() (servers []*Server) {
	for _, g := range e.goals {
		servers = append(servers, g.Server)
	}
	return servers
}

// variable is the one in force, where of gives each part's.
func (e *deployedWorker) variable(name string, of func(*goal, string) worker.Variable) (v worker.Variable) {
	for _, g := range e.goals {
		v = cmp.Or(of(g, name), v)
	}
	return v
}

// set gives the worker a segment size. If it already has that size, its spelling is kept.
func (e *deployedWorker) set(name string, size unit.Bytes) {
	value := ucxenv.FormatSize(size)
	for _, g := range e.goals {
		if old := segmentOf(g.before(name), 0); old.size == size {
			value = old.source.Value
		}
	}
	for _, g := range e.goals {
		if !g.fixed {
			g.env[name] = value
		}
	}
}

func (e *deployedWorker) asksFor(name string) bool {
	return slices.ContainsFunc(e.goals, func(g *goal) bool { return g.env[name] != "" })
}

func (e *deployedWorker) segments(of func(*goal, string) worker.Variable) (tx, rx segment) {
	return segmentOf(e.variable(ucxenv.TXSegSize, of), ucxenv.DefaultTXSegment), segmentOf(e.variable(ucxenv.RXSegSize, of), ucxenv.DefaultRXSegment)
}

func (e *deployedWorker) newSegments() (tx, rx segment) { return e.segments((*goal).after) }

// An extreme is the largest or the smallest segment of a deployment.
type extreme struct {
	size  unit.Bytes
	owner string
}

// checkSegments checks that no TX segment will be above any RX segment after the edit.
func (p *Plan) checkSegments(d workerSet, rollout Rollout) error {
	ends, absentTX, absentRX := d.workers, d.absentTX, d.absentRX
	absent := string(ends[0].worker().Role.Other()) + " (not in these files)"
	newTX, newRX := extreme{absentTX, absent}, extreme{absentRX, absent}
	var doubtful *segment
	changed := false
	for _, e := range ends {
		tx, rx := e.newSegments()
		owner := fmt.Sprintf("%s (%s:%d)", e.worker().Role, e.worker().File, e.worker().Line)
		for _, s := range []segment{tx, rx} {
			if s.whyUnknown != "" {
				doubtful = &s
			}
		}
		// Going back to the user's own values needs no check, unless old workers stay.
		restores := rollout == Together && !e.asksFor(ucxenv.TXSegSize) && !e.asksFor(ucxenv.RXSegSize)
		changed = changed || (!restores && (tx.size != e.oldTX.size || rx.size != e.oldRX.size))
		if tx.size >= newTX.size {
			newTX = extreme{tx.size, owner}
		}
		if newRX.size == 0 || rx.size <= newRX.size {
			newRX = extreme{rx.size, owner}
		}
	}
	switch {
	case doubtful != nil && changed:
		return finding.WithHint(fmt.Errorf("%s %s, so the new segment sizes cannot be checked against it", doubtful.where(), doubtful.whyUnknown),
			"write a size there, or delete the variable; to take kvtune's values back, give --restart-together")
	case doubtful != nil:
		p.warnf("%s %s, so the segment sizes were not checked", doubtful.where(), doubtful.whyUnknown)
	case newTX.size > newRX.size:
		return finding.WithHint(fmt.Errorf("after the edit the TX segment of %s would be %s and the RX segment of %s only %s, which crashes the receiver",
			newTX.owner, ucxenv.FormatSize(newTX.size), newRX.owner, ucxenv.FormatSize(newRX.size)),
			"set %s to at least %s for both roles, or lower that TX segment", ucxenv.RXSegSize, ucxenv.FormatSize(newTX.size))
	}
	return nil
}
