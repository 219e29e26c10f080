package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// instanceOf names the running worker that a source is about, or is "".
func (f *Facts) instanceOf(source string) string {
	name, _, _ := strings.Cut(source, " ")
	for _, side := range f.sides(nil) {
		if slices.ContainsFunc(side.Instances, func(i worker.Instance) bool { return i.Name == name }) {
			return name
		}
	}
	return ""
}

func (f *Facts) checkExits() findingList {
	return f.exits(false).fixedBy("Read the end of the log of the container that exited.")
}

func (f *Facts) checkOOMKills() findingList {
	return f.exits(true).fixedBy(moreMemory)
}

func (f *Facts) exits(oomKilled bool) (found findingList) {
	for _, role := range unit.Roles() {
		for _, i := range f.Workers.Of(role).Instances {
			exit := i.LastExit
			if exit == nil || exit.OOMKilled != oomKilled {
				continue
			}
			evidence := quoted(finding.Evidence{Source: i.Name, Text: fmt.Sprintf("exit code %d (%s) %s ago; restarts: %d",
				exit.Code, cmp.Or(finding.Printable(exit.Reason), "no reason given"), age(exit.Ago.Std()), i.Restarts)})
			if exit.FatalLine != nil {
				evidence = append(evidence, *exit.FatalLine)
			}
			how := "exited"
			if oomKilled {
				how = "was killed for lack of memory"
			}
			verdict := fmt.Sprintf("The %s worker %s %s", role, i.Name, how)
			if i.Failing() {
				found.add(finding.Error, evidence, "%s, and is %s.", verdict, i.Condition()).verdict = verdict
			} else {
				d := found.add(warningIf(exit.Recent()), evidence, "%s, and runs again.", verdict)
				d.verdict, d.past = "The worker "+i.Name+" was restarted", true
			}
		}
	}
	return found
}

func age(d time.Duration) string {
	const day = 24 * time.Hour
	if d >= 2*day {
		return fmt.Sprintf("%d days", d/day)
	}
	return d.String()
}

// perWorkerSetting matches the settings that rightly differ from one worker to the next.
var perWorkerSetting = regexp.MustCompile(`(?i)port|host|device|addr|_id$|_ip$|_dir$|_file$`)

// traits are what a worker should have in common with the others of its role, by name. One that is not known is absent.
type traits map[string]string

func traitsOf(config *worker.Worker, variables []string) traits {
	t := traits{}
	for _, name := range variables {
		if value, known := config.Value(name); known {
			t[name] = value
		} else if config.Unset(name) {
			t[name] = "not set"
		}
	}
	for option := range config.Options {
		if value := config.Option(option); value != "" && option != engine.ImageRelease {
			t[string(option)] = value
		}
	}
	maps.DeleteFunc(t, func(name, _ string) bool { return perWorkerSetting.MatchString(name) })
	return t
}

// checkSiblings looks for workers that differ from the others of their role. It compares specs with specs and processes
// with processes, since an image adds to the env of a spec.
func (f *Facts) checkSiblings() (found findingList) {
	variables := f.VariableNames()
	for _, role := range unit.Roles() {
		side, written, running := f.Workers.Of(role), map[string]traits{}, map[string]traits{}
		for _, i := range side.Instances {
			if spec := slices.IndexFunc(side.Configs, func(s worker.Worker) bool { return s.Source == i.Name }); spec >= 0 {
				written[i.Name] = traitsOf(&side.Configs[spec], variables)
				written[i.Name]["image"] = i.Image
			}
		}
		for _, p := range slices.Backward(side.Processes) {
			if written[p.Instance] != nil {
				running[p.Instance] = traitsOf(&p.Config, variables)
				running[p.Instance]["UCX library"] = p.Library
			}
		}
		found = slices.Concat(found, differingWorkers(role, written), differingWorkers(role, running), f.slowWorkers(role))
	}
	return found.fixedBy("If an update is under way, wait for its end. Otherwise find out why these differ: one slow worker slows every request that is routed to it.")
}

func differingWorkers(role unit.Role, workers map[string]traits) (found findingList) {
	having := map[string]map[string][]string{} // by trait and value
	for _, name := range slices.Sorted(maps.Keys(workers)) {
		for trait, value := range workers[name] {
			if having[trait] == nil {
				having[trait] = map[string][]string{}
			}
			having[trait][value] = append(having[trait][value], name)
		}
	}
	for _, trait := range slices.Sorted(maps.Keys(having)) {
		names := having[trait]
		values := slices.SortedFunc(maps.Keys(names), func(a, b string) int { return cmp.Or(len(names[b])-len(names[a]), strings.Compare(a, b)) })
		for _, odd := range values[1:] {
			if usual := values[0]; !sameValue(odd, usual) {
				found.add(finding.Warning, quoted(
					finding.Evidence{Source: finding.Some(names[odd]), Text: trait + " is " + odd},
					finding.Evidence{Source: finding.Some(names[usual]), Text: trait + " is " + usual},
				), "Among the %s workers, %s differs for %s.", role, trait, finding.Some(names[odd]))
			}
		}
	}
	return found
}

func (f *Facts) slowWorkers(role unit.Role) (found findingList) {
	var all []traffic.Transfers
	var rates []unit.Rate
	for _, r := range f.Workers.Of(role).Metrics {
		if t := r.Transfers; t != nil && t.Count >= fewestTransfers && t.Window > 0 && !t.Overlapped && f.instanceOf(r.Source) != "" {
			all, rates = append(all, *t), append(rates, t.Together())
		}
	}
	if len(all) < 2 {
		return nil
	}
	usual := unit.Quantile(rates, 0.5)
	for _, t := range all {
		if t.Time >= slowTransferTime && t.Together() < usual/2 {
			found.add(finding.Warning, quoted(t.At), "The transfers of %s get %s, and those of the median %s worker %s.", f.instanceOf(t.At.Source), t.Together(), role, usual)
		}
	}
	return found
}

// firstStepIsLive reports whether all running workers were seen, and each has an RX segment large enough for the tuned TX
// segment.
func (f *Facts) firstStepIsLive() bool {
	for _, role := range unit.Roles() {
		tuned, err := f.Tuned.Env.Of(role).Segments()
		if err != nil || !f.Whole || len(f.Workers.Of(role).Instances) == 0 {
			return false
		}
		for _, config := range f.effectiveConfigs() {
			if rx, known := config.Size(ucxenv.RXSegSize, 0); !known || rx < tuned.TX {
				return false
			}
		}
	}
	return true
}
