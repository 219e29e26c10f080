package tune

import (
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

// emitted is the pick without a NIXL setting that the engine does not take as a variable.
func (t *tuning) emitted() race.Config {
	if t.Engine.Setting(t.Transfer.Threads).Variable == "" {
		return t.outcome.Pick.Required()
	}
	return t.outcome.Pick
}

// imitatesThreads reports whether trials use kvtune's imitation of NIXL's thread pool. That spreads chunks more evenly
// than NIXL does, so a gain from threads is then only an upper bound.
func (t *tuning) imitatesThreads() bool { return t.transport != trial.NIXL }

// assured is the pick, without its NIXL setting if the engine's release is unknown or real NIXL did not measure it.
// The report leads with this.
func (t *tuning) assured() race.Config {
	if t.EngineVersion == "" || t.imitatesThreads() {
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
		names, effect := t.knobs.find(k.Name).env.Prefill.Names(), t.effectOf(k)
		if k.Slot == slotThreads {
			out.NIXL.Effect, names = &effect, t.putNIXLInEnv(out.Env, pick)
		}
		if len(names) > 0 {
			out.Reasons = append(out.Reasons, result.Reason{Names: names, Effect: &effect})
		}
	}
	addNetworkEnv(out, t.devices, t.settingsOf(pick).threads)
	out.MemoryCost = t.memoryCost(t.settingsOf(t.emitted()))
	out.Families, out.Search = t.families(), t.conclusions()
	out.Inconclusive = len(out.Search.Undecided) > 0
	out.KV = new(plan.KV(t.Transfer, t.candidate(nil).Slowest(), t.candidate(t.assured()).Slowest(), t.MaxTTFT))
	out.Replay = t.replayOf(t.settingsOf(t.assured()), t.reported(t.assured()))
}

// putNIXLInEnv adds the NIXL setting of a pick that has one to env, if the engine takes it as a variable. It gives the names added.
func (t *tuning) putNIXLInEnv(env ucxenv.Pair, pick race.Config) []string {
	setting := t.Engine.Setting(t.settingsOf(pick).threads)
	if setting.Variable == "" {
		return nil
	}
	env.Of(t.Initiator())[setting.Variable] = setting.Value
	return []string{setting.Variable}
}

func (t *tuning) nixl(pick race.Config, measured func(race.Config) *result.Candidate) *result.NIXL {
	if _, pays := pick.Find(slotThreads); !pays {
		return nil
	}
	threads, without := t.settingsOf(pick).threads, measured(pick.Required())
	setting := t.Engine.Setting(threads)
	n := &result.NIXL{
		NumThreads: threads.NumThreads, Rates: ratesOf(measured(pick)), RateWithout: without.Fresh.Median, AgedRateWithout: without.Aged.Median,
		UpperBound: t.imitatesThreads(), Role: t.Initiator(), Setting: setting.Value, Needs: setting.Needs,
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

// replayOf says where the trials that gave these samples departed from the real transfer.
func (r *harness) replayOf(s settings, samples []sample) result.Replay {
	pooled := transport.Step{List: s.transfer.Fresh, Threads: s.threads, Inflight: 1}.PoolWorkers() > 0
	replay := result.Replay{SharedConnections: r.leadIn.flowCap > 0 && pooled && r.Transfer.Inflight > 1}
	if r.modelsGPU() {
		replay.CopyCost = unit.Duration(copyCost)
	}
	const nearlyWhole = 0.99
	if last := samples[len(samples)-1].shapes[0]; last.share < nearlyWhole {
		replay.Share, replay.CutDescriptors = last.share, last.cut
	}
	return replay
}
