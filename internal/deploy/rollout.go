package deploy

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Rollout is how the edited workers will replace the running ones.
type Rollout int

// The rollouts.
const (
	// Rolling lets old and new workers meet. It lowers no RX segment, and raises TX only as far as the old workers' RX.
	Rolling Rollout = iota
	// Together stops every old worker before a new one starts.
	Together
	// StageRX raises the RX segments and nothing else, so that TX can grow in a second rolling update.
	StageRX
	// StageTX is Rolling, once every worker runs with the RX segment that the files have.
	StageTX
)

// pendingTX is the one line that says what a step leaves for later.
func pendingTX(held, wanted unit.Bytes) string {
	return fmt.Sprintf("the TX segment stays at %s, since more would crash older workers; --stage tx raises it to %s once this step is live "+
		"on every worker, and --restart-together does so now, for a new deployment", ucxenv.FormatSize(held), ucxenv.FormatSize(wanted))
}

// A workerSet is the workers of one deployment, any of which may transfer with any other.
type workerSet struct {
	workers []*deployedWorker
	// Where only one role is in the files, the other is assumed to get the requested sizes, which are absentTX and
	// absentRX.
	oneRole            bool
	absentTX, absentRX unit.Bytes
	olderRX            unit.Bytes // the least that the files' ledgers have
	running            result.Running
}

// extent is the largest TX and the smallest RX segment of the workers.
func (d workerSet) extent(of func(*deployedWorker) (tx, rx segment)) (largestTX, smallestRX unit.Bytes) {
	for _, e := range d.workers {
		tx, rx := of(e)
		largestTX, smallestRX = max(largestTX, tx.size), min(cmp.Or(smallestRX, rx.size), rx.size)
	}
	return largestTX, smallestRX
}

func (e *deployedWorker) oldSegments() (tx, rx segment) { return e.oldTX, e.oldRX }

func (e *deployedWorker) usersSegments() (tx, rx segment) {
	return e.segments(func(g *goal, name string) worker.Variable { return g.userEnv[name] })
}

// keepPairRules adjusts the goals of one deployment to its rollout, and checks the segments that result.
func (p *Plan) keepPairRules(goals []*goal, request Request) error {
	d, rollout := workerSet{workers: deployedWorkers(goals), running: request.Running}, request.Rollout
	for _, g := range goals {
		if g.olderRX > 0 {
			d.olderRX = min(cmp.Or(d.olderRX, g.olderRX), g.olderRX)
		}
	}
	if !slices.ContainsFunc(goals, func(g *goal) bool { return !g.runsOnce }) {
		rollout = Together
	}
	if roles := rolesOf(goals); len(roles) == 1 {
		other := roles[0].Other()
		p.warnf("%s has no %s worker beside it in these files; give that role its env in the same update, or name its file too, "+
			"so that the pair can be checked", goals[0].Server, other)
		d.oneRole = true
		d.absentTX, _ = ucxenv.ParseSize(request.Env.Of(other)[ucxenv.TXSegSize]) // 0 where it is not set
		d.absentRX, _ = ucxenv.ParseSize(request.Env.Of(other)[ucxenv.RXSegSize])
		if request.Env.Of(roles[0])[ucxenv.TXSegSize] != "" {
			d.absentRX = cmp.Or(d.absentRX, ucxenv.DefaultRXSegment)
		}
	}
	if rollout == StageRX {
		return p.stageRX(d)
	}
	if request.Uncertainty != "" {
		p.onlyAdd(&d, request)
	}
	if rollout != Together {
		if err := p.holdRX(d); err != nil {
			return err
		}
	}
	err := p.checkSegments(d, rollout)
	olderRX := unit.Bytes(0)
	if err == nil && rollout != Together {
		olderRX, err = p.holdTX(d, rollout)
	}
	for _, g := range goals {
		g.olderRX = olderRX
	}
	return err
}

func (e *deployedWorker) checkOldRX() error {
	if !e.largestRX.source.Unknown {
		return nil
	}
	return finding.WithHint(fmt.Errorf("%s %s, so the edit might lower it while old workers still send", e.largestRX.where(), e.largestRX.whyUnknown),
		"write its present value there, or give --restart-together if all workers stop before the new ones start")
}

// hasUnreadEnv reports whether some of the env comes from a source that was not read. If that sets a segment size, it is
// most likely the 1m from forums.
func (e *deployedWorker) hasUnreadEnv() bool {
	return slices.ContainsFunc(e.goals, func(g *goal) bool { return g.unread != "" })
}

// holdRX keeps each RX segment from falling, since old workers may still send that much. The exception is reverting a
// first step whose larger TX was never written.
func (p *Plan) holdRX(d workerSet) error {
	oldTX, _ := d.extent((*deployedWorker).oldSegments)
	for _, e := range d.workers {
		_, rx := e.newSegments()
		if rx.whyUnknown != "" {
			continue
		}
		if err := e.checkOldRX(); err != nil {
			return err
		}
		if e.largestRX.source.Name == "" && e.asksFor(ucxenv.RXSegSize) && rx.size < ucxenv.ForumSegment && e.hasUnreadEnv() {
			e.set(ucxenv.RXSegSize, ucxenv.ForumSegment)
			continue
		}
		// An image or a launch script may give the running workers a TX segment that no file shows.
		if sent := d.running.LargestTX; rx.size < sent && e.largestRX.size < sent && e.asksFor(ucxenv.RXSegSize) {
			e.set(ucxenv.RXSegSize, sent)
			p.warnf("%s gets an RX segment of %s, since workers in %s were sending that much", e.worker(), ucxenv.FormatSize(sent), d.running.Name)
			continue
		}
		undone := d.olderRX > 0 && !e.asksFor(ucxenv.RXSegSize) && rx.size >= max(d.olderRX, oldTX)
		if rx.size < e.largestRX.size && !undone {
			e.set(ucxenv.RXSegSize, e.largestRX.size)
			p.warnf("%s keeps its RX segment of %s, above the %s asked for, so that old workers cannot crash it during a rolling "+
				"update; --restart-together lowers it", e.worker(), ucxenv.FormatSize(e.largestRX.size), ucxenv.FormatSize(rx.size))
		}
	}
	return nil
}

// holdTX keeps each TX segment within the RX segment of every running worker. It gives that RX segment if the edit raises
// it, and otherwise zero.
func (p *Plan) holdTX(d workerSet, rollout Rollout) (olderRX unit.Bytes, err error) {
	oldTX, oldRX := d.extent((*deployedWorker).oldSegments)
	newTX, newRX := d.extent((*deployedWorker).newSegments)
	if rollout == StageTX {
		if newRX > oldRX {
			return 0, finding.WithHint(fmt.Errorf("%s or its peer has an RX segment of only %s, so the step that --stage tx follows is not written yet",
				d.workers[0].worker(), ucxenv.FormatSize(oldRX)), "run this without --stage, and roll that out first")
		}
		return 0, nil
	}
	olderRX = min(cmp.Or(d.olderRX, oldRX), oldRX)
	running := olderRX
	if d.oneRole {
		running = min(running, ucxenv.DefaultRXSegment)
	}
	if seen := min(d.running.SmallestRX, oldRX); seen > 0 && (seen < running || !p.editedSinceRun) {
		if seen > running && newTX > max(running, oldTX) {
			p.warnf("the first step counts as live, since all %d workers in %s had an RX segment of %s or more when the result was made; "+
				"if these files are for other workers, give --stage rx", d.running.Workers, d.running.Name, ucxenv.FormatSize(seen))
		}
		running, olderRX = seen, max(olderRX, seen)
	}
	running = max(running, min(oldTX, oldRX)) // whatever is sent today is evidently received
	for _, e := range d.workers {
		if tx, _ := e.newSegments(); tx.size > running && (e.asksFor(ucxenv.TXSegSize) || tx.size != e.oldTX.size) {
			e.set(ucxenv.TXSegSize, running)
			p.Pending = pendingTX(running, newTX)
		}
	}
	if newRX > olderRX {
		return olderRX, nil
	}
	return 0, nil
}

// stageRX raises the RX segments to the largest TX, old or new. If kvtune has already written a larger TX, that is lowered
// again to what the running workers can receive.
func (p *Plan) stageRX(d workerSet) error {
	oldTX, _ := d.extent((*deployedWorker).oldSegments)
	newTX, _ := d.extent((*deployedWorker).newSegments)
	_, usersRX := d.extent((*deployedWorker).usersSegments)
	largestTX, safeTX := max(oldTX, newTX, d.absentTX), cmp.Or(d.olderRX, usersRX)
	for _, e := range d.workers {
		if e.oldTX.source.Unknown {
			return finding.WithHint(fmt.Errorf("%s %s, so the RX segment that it needs is not known", e.oldTX.where(), e.oldTX.whyUnknown),
				"write its present value there, and run again")
		}
		if err := e.checkOldRX(); err != nil {
			return err
		}
		wanted, _ := e.newSegments()
		users, _ := e.usersSegments()
		ahead := e.asksFor(ucxenv.TXSegSize) && e.oldTX.size >= wanted.size && e.oldTX.size != users.size && e.oldTX.size > safeTX
		for _, g := range e.goals {
			g.env, g.additive = ucxenv.Set{}, true
		}
		if largestTX > e.largestRX.size {
			e.set(ucxenv.RXSegSize, largestTX)
		}
		if ahead {
			e.set(ucxenv.TXSegSize, safeTX)
			p.warnf("%s has its TX segment lowered from %s to %s, since --stage rx says that the larger RX is not live yet; --stage tx restores it",
				e.worker(), ucxenv.FormatSize(e.oldTX.size), ucxenv.FormatSize(safeTX))
		}
	}
	return nil
}

// onlyAdd is for an uncertain result. It keeps every value that the workers have, unless the request has a larger size for
// it.
func (p *Plan) onlyAdd(d *workerSet, request Request) {
	var kept []string
	for _, e := range d.workers {
		for _, g := range e.goals {
			g.additive = true
			for name, value := range g.env {
				if request.Multipath != nil && setUpNeeds(name) {
					continue
				}
				if old := e.variable(name, (*goal).before); old.Name != "" && (old.Unknown || !mayReplace(old.Value, value)) {
					delete(g.env, name)
					kept = append(kept, name)
				}
			}
		}
	}
	// A TX segment that stays must still fit.
	largestTX, _ := d.extent((*deployedWorker).newSegments)
	for _, e := range d.workers {
		if _, rx := e.newSegments(); len(kept) > 0 && rx.whyUnknown == "" && rx.size < largestTX {
			e.set(ucxenv.RXSegSize, largestTX)
		}
	}
	if len(kept) > 0 {
		d.absentTX, d.absentRX = 0, 0 // the other role keeps its values too, and they are not known
		p.warnf("the workers keep their %s, since the result is %s, and so lowers and removes nothing", someOf(kept), request.Uncertainty)
	}
}

// mayReplace reports whether a value from an uncertain result can replace an old one: it is the same, or a larger size or
// count. In a JSON object, that must hold for each value.
func mayReplace(old, value string) bool {
	if wholeJSON(old) != nil && wholeJSON(value) != nil {
		now := leaves(value)
		for path, original := range leaves(old) {
			if !mayReplace(original, now[path]) {
				return false
			}
		}
		return true
	}
	oldSize, oldErr := ucxenv.ParseSize(old)
	size, err := ucxenv.ParseSize(value)
	return old == value || (oldErr == nil && err == nil && size >= oldSize)
}
