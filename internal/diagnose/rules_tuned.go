package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

func (t *Tuned) sets(name string) bool {
	return t != nil && (t.Env.Prefill[name] != "" || t.Env.Decode[name] != "")
}

// leastGain is the ratio of two rates below which the noise between runs hides a gain.
const leastGain = 1.15

// segmentsPay is false where tuning kept the default segments, or gained nothing with larger ones.
func (t *Tuned) segmentsPay() bool {
	return t.Env.Prefill[ucxenv.TXSegSize] != "" && t.Rate >= leastGain*t.Default
}

func (t *Tuned) gain() string {
	if t.Default <= 0 {
		return fmt.Sprintf("%s with the tuned env in %s (%s)", t.Rate, t.Source, t.Basis.Describe())
	}
	return fmt.Sprintf("%s with UCX's defaults became %s in %s (%s)", t.Default, t.Rate, t.Source, t.Basis.Describe())
}

// injectFlags are the flags with which kvtune inject writes this env. Without --multipath, it would remove a multipath
// set-up.
func (t *Tuned) injectFlags() string {
	if t.OnMultipath {
		return "--from " + shell.Quote(t.Source) + " --multipath"
	}
	return "--from " + shell.Quote(t.Source)
}

// sameValue compares values as UCX reads them, so that 1m equals 1024K.
func sameValue(a, b string) bool {
	sizeA, errA := ucxenv.ParseSize(a)
	sizeB, errB := ucxenv.ParseSize(b)
	return a == b || (errA == nil && errB == nil && sizeA == sizeB)
}

// lacks reports whether the config is known not to have the value.
func lacks(config *worker.Worker, name, want string) bool {
	have, known := config.Value(name)
	if name == ucxenv.RXSegSize && config.Unset(name) {
		have, known = ucxenv.FormatSize(ucxenv.DefaultRXSegment), true
	}
	// UCX logs only what it read, and it reads its TCP options only if it opens TCP.
	unread := config.Origin == worker.Log && !allowsTransport(config, "tcp")
	if config.Unset(name) && unread {
		return false
	}
	return (known && !sameValue(have, want)) || (!known && config.Unset(name))
}

// criticalVariables are those whose loss between a file and a worker is worth a warning.
var criticalVariables = []string{ucxenv.TXSegSize, ucxenv.RXSegSize, ucxenv.TLS, ucxenv.NetDevices, ucxenv.PortRange}

// perHost are the variables that rightly differ from one node to the next.
var perHost = []string{ucxenv.NetDevices, ucxenv.PortRange}

func (f *Facts) checkEnvApplied() findingList {
	var found findingList
	for _, role := range unit.Roles() {
		files := filtered(f.configs(role), func(s *worker.Worker) bool { return isFromFile(s) && s.Complete })
		// A pod's spec agrees with its process even where the user's files are not rolled out yet, so those files come
		// first.
		if own := filtered(files, func(s *worker.Worker) bool { return f.instanceOf(s.Source) == "" }); len(own) > 0 {
			files = own
		}
		for _, loaded := range filtered(f.configs(role), isLoaded) {
			for _, name := range criticalVariables {
				// Of several files, any one may be this worker's.
				if len(files) > 0 && !slices.ContainsFunc(files, func(file *worker.Worker) bool {
					want, set := file.Value(name)
					return !set || !lacks(loaded, name, want)
				}) {
					found.add(finding.Warning, quoted(files[0].Quote(name), loaded.Quote(name)), "The %s worker does not run with the env that its file gives it.", role).
						Fix = "Restart the worker, and check that no wrapper script, container boundary or Ray actor drops or overrides the variables."
				}
			}
		}
		if f.Tuned != nil {
			found = append(found, f.tunedEnvMissing(role)...)
		}
	}
	return found
}

func (f *Facts) tunedEnvMissing(role unit.Role) findingList {
	var found findingList
	tuned := f.Tuned.Env.Of(role)
	for _, config := range f.effectiveConfigs(role) {
		for _, name := range tuned.Names() {
			_, set := config.Variables[name]
			if lacks(config, name, tuned[name]) && (!set || !slices.Contains(perHost, name)) {
				wanted := finding.Evidence{Source: f.Tuned.Source, Text: name + "=" + tuned[name]}
				found.add(finding.Warning, quoted(wanted, config.Quote(name)), "The %s worker has not picked up the tuned env.", role).Gain = f.Tuned.gain()
			}
		}
	}
	if len(found) > 0 && f.firstStepIsLive() {
		for i := range found {
			found[i].verdict = "The first step of the tuned env is live, and the rest is not"
		}
		return found.fixedBy("Every worker takes the tuned TX segment now, so the second step is safe. Write it, and roll it out.",
			"kvtune inject FILES "+f.Tuned.injectFlags()+" --stage tx --write")
	}
	lines := shell.ExportLines(tuned)
	if other := shell.ExportLines(f.Tuned.Env.Of(role.Other())); !slices.Equal(lines, other) {
		for i := range lines {
			lines[i] += "  # on " + string(role)
		}
	}
	return found.fixedBy("Deploy the tuned env, by hand or with kvtune inject, whose --stage tx writes the second step. "+restartTogether, lines...)
}

func (f *Facts) checkTunedEnv() findingList {
	if f.Tuned == nil {
		return nil
	}
	var evidence []finding.Evidence
	var roles []string
	running := true
	for _, role := range unit.Roles() {
		if len(f.tunedEnvMissing(role)) > 0 {
			return nil
		}
		names := f.Tuned.Env.Of(role).Names()
		for _, config := range f.effectiveConfigs(role) {
			held := filtered(names, func(name string) bool { _, known := config.Value(name); return known })
			open := filtered(names, func(name string) bool { return !slices.Contains(held, name) && !config.Unset(name) })
			if len(held) == 0 || len(open) > 0 {
				continue
			}
			roles, running = appendNew(roles, string(role)), running && !isFromFile(config)
			for _, name := range held {
				evidence = append(evidence, config.Quote(name))
			}
		}
	}
	if len(roles) == 0 {
		return nil
	}
	var found findingList
	where := "is in the files of"
	if running {
		where = "is in force on"
	}
	active := found.add(finding.Note, evidence, "The tuned env %s %s.", where, strings.Join(roles, " and "))
	active.Gain = f.Tuned.gain()
	if achieved := f.achieved(); achieved.rate > 0 {
		active.Evidence = append(active.Evidence, achieved.at)
		active.Gain += fmt.Sprintf("; the workers now get at least %s", achieved.rate)
		if f.Tuned.Default > 0 {
			active.Gain += fmt.Sprintf(", %.1f times what the defaults got in that test", achieved.rate/f.Tuned.Default)
		}
	}
	return found
}
