package tune

import (
	"fmt"
	"math"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

// emitted is the pick, less what an env cannot carry.
func (t *tuning) emitted() race.Config {
	if t.Engine.Setting(t.Transfer.Threads).Variable == "" {
		return t.outcome.Pick.Required()
	}
	return t.outcome.Pick
}

// threadsAreBound reports whether a gain from threads is only an upper bound. The imitations spread chunks evenly, and NIXL does not.
func (t *tuning) threadsAreBound() bool { return t.transport != trial.NIXL }

// assured is the pick as far as the user can count on it. The report leads with this.
func (t *tuning) assured() race.Config {
	if t.EngineVersion == "" || t.threadsAreBound() {
		return t.outcome.Pick.Required()
	}
	return t.outcome.Pick
}

func ratesOf(c *result.Candidate) result.Rates {
	return result.Rates{Rate: c.Fresh.Median, AgedRate: c.Aged.Median}
}

// summarise fills the result.
func (t *tuning) summarise() {
	out, pick := t.out, t.outcome.Pick
	out.Setup, out.Basis, out.Env = t.setup(), t.basis(), t.settingsOf(t.emitted()).env
	out.Candidates = t.candidates()
	row := out.Candidate(result.Pick)
	out.Rate, out.AgedRate, out.Recommended = row.Fresh.Median, row.Aged.Median, new(ratesOf(t.candidate(pick)))
	out.NIXL, out.BlockSize = t.nixl(pick, t.candidate), t.blockSize()
	for _, k := range pick {
		names := t.knobs.find(k.Name).env.Prefill.Names()
		if k.Slot == slotThreads && out.NIXL.InEnv {
			setting := t.Engine.Setting(t.settingsOf(pick).threads)
			out.Env.Of(out.NIXL.Role)[setting.Variable], names = setting.Value, []string{setting.Variable}
		}
		if len(names) > 0 {
			out.Reasons = append(out.Reasons, result.Reason{Names: names, Why: t.reason(k)})
		}
	}
	t.addInconclusive()
	addNetworkEnv(out, t.devices, t.settingsOf(pick).threads)
	out.MemoryCost = t.memoryCost(t.settingsOf(t.emitted()))
	out.Families, out.Verdict, out.KV = t.families(), t.verdict(), t.kv()
	out.Notes = append(out.Notes, "The defaults and the marked rows ran in the same rounds. The others ran at other moments, so their rates compare less well.")
	out.Notes = append(out.Notes, replayNotes(t.rig, t.settingsOf(t.assured()), t.reported(t.assured()))...)
}

func (t *tuning) nixl(pick race.Config, measured func(race.Config) *result.Candidate) *result.NIXL {
	if _, pays := pick.Find(slotThreads); !pays {
		return nil
	}
	threads, without := t.settingsOf(pick).threads, measured(pick.Required())
	setting := t.Engine.Setting(threads)
	n := &result.NIXL{
		NumThreads: threads.NumThreads, Rates: ratesOf(measured(pick)), RateWithout: without.Fresh.Median, AgedRateWithout: without.Aged.Median,
		UpperBound: t.threadsAreBound(), Role: t.Initiator(), Setting: setting.Value, Needs: setting.Needs,
	}
	if threads.SplitBatchSize != t.Transfer.Threads.SplitBatchSize {
		n.SplitBatchSize = threads.SplitBatchSize
	}
	if n.InEnv = setting.Variable != ""; n.InEnv {
		n.Setting = setting.Variable + "=" + setting.Value
	}
	return n
}

func (t *tuning) blockSize() *result.BlockSize {
	for _, k := range t.proposed.extras {
		if e := t.outcome.Effects[k.Name]; e.Likely() && !e.Failed {
			return &result.BlockSize{Tokens: advisedBlockSize, Flag: t.Engine.Traits().BlockSizeFlag, Ratio: e.Ratio()}
		}
	}
	return nil
}

func (t *tuning) addInconclusive() {
	f := finding.Finding{
		ID: finding.TuneInconclusive, Severity: finding.Warning,
		Summary: "The runs were too few or too noisy to decide on every setting, so the advice keeps what is known to be safe or is likely to pay.",
		Fix:     "Tune again on quieter hosts, or with a longer --budget.",
	}
	for _, name := range t.outcome.Unsettled {
		f.Evidence = append(f.Evidence, finding.Evidence{Source: name, Text: t.describeOpen(name)})
	}
	if t.out.Inconclusive = len(f.Evidence) > 0; t.out.Inconclusive {
		t.out.Findings = append(t.out.Findings, f)
		finding.Sort(t.out.Findings)
	}
}

// describeOpen says how far the runs got with a knob or a rival that they left undecided.
func (t *tuning) describeOpen(name string) string {
	e, other := t.outcome.Effects[name], "without it"
	if e.Against != "" {
		other = "with " + e.Against
	}
	for _, rival := range []race.Config{t.pasted, t.base} {
		if c := t.outcome.Compare(rival, t.outcome.Pick); rival.Name() == name && c.Promising() {
			e.Comparison, other = c, "of the pick"
		}
	}
	if e.Rounds == 0 {
		return "there was no time to measure what it brings"
	}
	return fmt.Sprintf("%s the rate %s, in %d of the rounds", times(e.Ratio()), other, e.Rounds)
}

// kv holds one request's KV against the TTFT cap, at the very rates that the verdict gives.
func (t *tuning) kv() *result.KV {
	kv := plan.KV(t.Transfer, t.candidate(nil).Slowest(), t.candidate(t.assured()).Slowest(), t.MaxTTFT)
	conditions := "basis " + string(t.basis())
	if len(t.assured()) < len(t.outcome.Pick) {
		conditions += ", without the NIXL setting"
	}
	if t.out.Loopback {
		conditions += ", no network"
	}
	switch c := t.candidate(t.assured()); {
	case c.Fresh.Median > c.Slowest():
		kv.Line += fmt.Sprintf(" This is a fully aged server (%s); on a fresh one it takes %s.", conditions, plan.TransferTime(t.Transfer, c.Fresh.Median))
	case c.Aged.Known():
		kv.Line += fmt.Sprintf(" This is a fresh server, which is the slower (%s).", conditions)
	default:
		kv.Line += fmt.Sprintf(" This is with %d in flight (%s).", t.Transfer.Inflight, conditions)
	}
	return &kv
}

// memoryCost is what the env adds to one rank's process: segments for each of its workers, and pinned fragments.
func (t *tuning) memoryCost(s settings) unit.Bytes {
	tuned, _ := s.env.Prefill.Segments() // its trials ran, so the sizes are valid
	untuned, _ := ucxenv.Set{}.Segments()
	workers := unit.Bytes((s.threads.NumThreads + 1) * max(1, len(t.link.Paths)))
	cost := workers * max(0, trial.SegmentMemory(tuned, 1)-trial.SegmentMemory(untuned, 1))
	if t.gpu {
		cost += pinnedInProduction(t.Job, s.env)
	}
	return cost
}

// replayNotes say where the replay departed from the real transfer.
func replayNotes(r *rig, s settings, samples []sample) []string {
	var notes []string
	if r.modelsGPU() {
		notes = append(notes, fmt.Sprintf("GPU memory is modelled: the trials used its protocol in host memory, "+
			"and %d microseconds were added for each fragment's copy.", copyCost.Microseconds()))
	}
	const nearlyWhole = 0.99
	if last := samples[len(samples)-1].shapes[0]; last.share < nearlyWhole {
		kept := "the same descriptor size and split"
		if last.cut {
			kept = "the same split, and descriptors cut short"
		}
		notes = append(notes, fmt.Sprintf("Trials repeated a slice of the transfer (about 1 part in %.0f) with %s; times are scaled to the whole.", math.Ceil(1/last.share), kept))
	}
	pooled := transport.Step{List: s.transfer.Fresh, Threads: s.threads, Inflight: 1}.PoolWorkers() > 0
	if r.leadIn.flowCap > 0 && pooled && r.Transfer.Inflight > 1 {
		notes = append(notes, "A request that crosses alone may use fewer connections than these did together, and take longer; --inflight 1 measures that.")
	}
	return notes
}
