package report

import (
	"fmt"
	"strconv"

	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
)

// threeDigits writes a number to three significant digits, with no exponent.
func threeDigits(number float64) string { return unit.Rate(number).Number() }

func gigabytes(size unit.Bytes) string { return fmt.Sprintf("%.4g GB", float64(size)/1e9) }

func gpuCount(gpus int) string {
	if gpus == 1 {
		return "1 GPU"
	}
	return fmt.Sprintf("%d GPUs", gpus)
}

// longestName is the room for a name or a path of the user's in a sentence of the short report.
const longestName = 40

// shortName keeps the end of a long name, which in a path says the most.
func shortName(name string) string {
	if letters := []rune(name); len(letters) > longestName {
		return "..." + string(letters[len(letters)-longestName+len("..."):])
	}
	return name
}

func stageName(stage plan.Stage) string {
	if stage == plan.Link {
		return "the link"
	}
	return string(stage)
}

func describeOutcome(o plan.Outcome) string {
	return fmt.Sprintf("%s requests/s at a TTFT of %s", threeDigits(o.RequestsPerSecond), describeTime(o.TTFT))
}

// rateGain is how much more a serves than b.
func rateGain(a, b plan.Outcome) string {
	return fmt.Sprintf("%.0f%%", 100*(a.RequestsPerSecond/b.RequestsPerSecond-1))
}

func describePlanned(p *plan.Plan) string {
	load := p.Workload
	return fmt.Sprintf("%s on %s and %d x %s, with %d tokens in, %d out and a concurrency of %d",
		shortName(load.Model.Name), load.Engine.Traits().Title, p.GPUs, shortName(p.GPU.Name), load.InputTokens, load.OutputTokens, load.Concurrency)
}

func planVerdict(p *plan.Plan) string {
	best, maxTTFT := p.Best, p.Workload.MaxTTFT
	verdict := fmt.Sprintf("%s is the best split of the GPUs: %s", best.Name(), describeOutcome(best.Outcome))
	switch {
	case !best.Fits:
		verdict = fmt.Sprintf("No split of %d x %s can run %s", p.GPUs, shortName(p.GPU.Name), shortName(p.Workload.Model.Name))
	case !best.MeetsTTFT:
		verdict = fmt.Sprintf("No split meets the TTFT cap of %s. The best is %s: %s", describeTime(maxTTFT), best.Name(), describeOutcome(best.Outcome))
	case maxTTFT > 0:
		verdict += ", within the cap"
	}
	if len(p.Obstacles) > 0 {
		return fmt.Sprintf("No KV can cross this link until %s is mended. After that: %s.", p.Obstacles[0].ID, verdict)
	}
	return verdict + "."
}

// describeSplit spells out the best split.
func describeSplit(p *plan.Plan) string {
	workers := func(count int, role unit.Role, tp int) string {
		if count == 1 {
			return fmt.Sprintf("1 %s worker on %s", role, gpuCount(tp))
		}
		return fmt.Sprintf("%d %s workers on %s each", count, role, gpuCount(tp))
	}
	best := p.Best
	text := workers(best.PrefillWorkers, unit.Prefill, p.Workload.PrefillTP) + " and " + workers(best.DecodeWorkers, unit.Decode, p.Workload.DecodeTP)
	if best.IdleGPUs > 0 {
		text += fmt.Sprintf(", with %s idle", gpuCount(best.IdleGPUs))
	}
	return text
}

// splitReason says why the best split is preferred to its strongest rival.
func splitReason(p *plan.Plan) string {
	best, rival := p.Best, p.Choice.Rival
	switch advantage := p.Choice.Advantage; {
	case advantage == plan.OnlyItFits:
		return "no other split of these GPUs can run"
	case advantage == plan.OnlyItMeetsCap:
		return fmt.Sprintf("no split within the cap is clearly faster; %s gives %s, over the cap", rival.Name(), describeOutcome(rival.Outcome))
	case !best.MeetsTTFT:
		return "no split has a clearly lower TTFT"
	case advantage == plan.HigherRate:
		return fmt.Sprintf("it serves %s more than the next fastest, %s", rateGain(best.Outcome, rival.Outcome), rival.Name())
	case advantage == plan.LowerTTFT:
		return fmt.Sprintf("%s serves about as much (%s requests/s), but at a TTFT of %s", rival.Name(), threeDigits(rival.RequestsPerSecond), describeTime(rival.TTFT))
	}
	return fmt.Sprintf("no split is clearly faster, and %s does about as well", rival.Name())
}

const routerPlacement = "Run the router on the CPU-only node where the fleet has one, so that tokenising and proxying take no " +
	"cores from the KV transfer, which is CPU work over TCP. Connect workers over gRPC where the engine and router allow it."

func routerReason(p *plan.Plan) string {
	switch p.Router.Reason {
	case plan.NoSharedPrefix:
		return "requests share no prefix, so cache_aware has nothing to reuse and can only unbalance the workers"
	case plan.OnePrefillWorker:
		return "there is one prefill worker, which sees every prefix under any policy"
	case plan.OnePrefix:
		return "every worker soon has the one shared prefix cached, and cache_aware would pile all requests on the first"
	case plan.FewPrefixes:
		return fmt.Sprintf("%d shared prefixes are too few for cache_aware to spread evenly, and every worker soon has them all cached", p.PrefixGroups)
	default:
		return fmt.Sprintf("%d distinct prefixes of %d tokens spread evenly over the workers, and each is then computed and kept on only one",
			p.PrefixGroups, p.Workload.SharedPrefixTokens)
	}
}

// describeMisfit is "" for what fits.
func describeMisfit(p *plan.Plan, m plan.Misfit) string {
	load, memory := p.Workload, m.Footprint
	switch m.Cause {
	case plan.OutOfMemory:
		return fmt.Sprintf("the weights (%s) and the KV of %d tokens (%s) do not fit in the %s usable on %d x %s",
			gigabytes(memory.Weights), memory.Tokens, gigabytes(memory.KV), gigabytes(memory.Usable), memory.GPUs, shortName(p.GPU.Name))
	case plan.NoPrefillWorker:
		return "a prefill worker needs " + gpuCount(load.PrefillTP)
	case plan.NoDecodeWorker:
		return "a decode worker needs " + gpuCount(load.DecodeTP)
	case plan.NoReplica:
		return "a replica needs " + gpuCount(load.DecodeTP)
	case plan.GPUsLeftOver:
		return fmt.Sprintf("the GPUs do not divide into prefill workers of %d and decode workers of %d", load.PrefillTP, load.DecodeTP)
	}
	return ""
}

func describeRemedy(remedy plan.Remedy) planRemedy {
	described := planRemedy{Split: remedy.Split.Name(), TTFT: remedy.Split.TTFT}
	count := strconv.Itoa(remedy.Count)
	switch remedy.Change {
	case plan.FasterLink:
		rate := fmt.Sprintf("%.12g", float64(remedy.Rate))
		described.Change, described.Flags = "a link of "+rate+" Gbit/s", "--link-gbps "+rate
	case plan.FP8Cache:
		described.Change, described.Flags = "an fp8 KV cache", "--kv-dtype fp8"
	case plan.UseSGLang:
		described.Change, described.Flags = "SGLang, which sends KV during prefill", "--engine sglang"
	case plan.WiderPrefill:
		described.Change, described.Flags = "prefill workers of "+count+" GPUs", "--prefill-tp "+count
	case plan.MoreGPUs:
		described.Change, described.Flags = count+" GPUs", "--gpus "+count
	case plan.FewerClients:
		described.Change, described.Flags = "a concurrency of "+count, "--concurrency "+count
	}
	return described
}

func (r planRemedy) String() string {
	return fmt.Sprintf("%s (%s, %s)", r.Change, r.Split, describeTime(r.TTFT))
}

var planInputs = map[plan.Input]planMeasurement{
	plan.PrefillRate:     {What: "the prefill rate", How: "time one prompt on one worker, and pass --prefill-tokens-per-second"},
	plan.DecodeRate:      {What: "the decode rate", How: "load one worker with this workload, and pass --decode-tokens-per-second with --decode-batch"},
	plan.LinkRate:        {What: "the KV rate of the link", How: "run kvtune tune HOST --out kv.json between two nodes, and pass --from kv.json"},
	plan.DecodeCacheSize: {What: "the size of decode's KV cache", How: "read it from a worker's start-up log, and pass --decode-kv-tokens"},
}

func describeSensitivity(s plan.Sensitivity) *planMeasurement {
	m, kept, rival := planInputs[s.Input], s.Kept, s.Rival
	off := fmt.Sprintf("%.0f%% lower", 100*(1-1/plan.InputError))
	if s.Higher {
		off = fmt.Sprintf("%.0f%% higher", 100*(plan.InputError-1))
	}
	switch m.Decisive = s.Decisive(); {
	case s.Advantage == plan.OnlyItMeetsCap:
		m.Why = fmt.Sprintf("if it is %s, %s meets the cap and %s does not", off, rival.Name(), kept.Name())
	case s.Advantage != plan.NoAdvantage:
		m.Why = fmt.Sprintf("if it is %s, %s gives %s, and %s gives %s",
			off, rival.Name(), describeOutcome(rival.Outcome), kept.Name(), describeOutcome(kept.Outcome))
	case s.CrossesCap && kept.MeetsTTFT:
		m.Why = fmt.Sprintf("if it is %s, %s would meet the cap, at %s", off, kept.Name(), kept.TTFT)
	case s.CrossesCap:
		m.Why = fmt.Sprintf("if it is %s, %s would miss the cap, at %s", off, kept.Name(), kept.TTFT)
	default:
		m.Why = fmt.Sprintf("no error of this size in one figure changes the best split, but if this one is %s, %s gives %s",
			off, kept.Name(), describeOutcome(kept.Outcome))
	}
	return &m
}

// describeOrigin says where a network's rate comes from.
func describeOrigin(n plan.Network) string {
	switch n.Origin {
	case plan.Given:
		return "as given; tuned settings are assumed to reach it"
	case plan.Probed:
		return "that of plain TCP, from kvtune probe; tuned settings are assumed to reach it"
	case plan.Benched:
		return "from kvtune bench (" + describeMeasured(n) + ")"
	default:
		return "from kvtune tune (" + describeMeasured(n) + ")"
	}
}

// describeMeasured says with what a network's rate was measured, and on which server.
func describeMeasured(n plan.Network) string {
	server, differs := map[plan.ServerState]string{plan.JustStarted: freshServer, plan.Fragmented: agedServer}[n.Server]
	if !differs {
		return n.Basis.Describe()
	}
	return n.Basis.Describe() + ", for the slower case: " + server
}

func describeThreadedRate(n plan.Network) string {
	if n.Threaded.UpperBound {
		return "at most " + n.ThreadedRate().String()
	}
	return n.ThreadedRate().String()
}

// planNotes are what a reader must know before trusting the figures, the most important first.
func planNotes(p *plan.Plan) []string {
	var notes []string
	addf := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	c, model := p.Caveats, shortName(p.Workload.Model.Name)
	if p.Network.Loopback {
		addf("The result was measured on loopback, so it says nothing about a network. Tune between two nodes, or give --link-gbps.")
	}
	if m := c.MeasuredTransfer; m != nil {
		addf("The rate was measured for another transfer: a %s of %s in %d descriptors.", m.Op, m.Bytes, m.Descriptors)
	}
	if rate := p.Network.ThreadedRate(); rate > 0 {
		addf("With tune's NIXL thread setting the link carried %s; plan for that with --link-gbps %s in place of --from.", describeThreadedRate(p.Network), rate.Number())
	}
	if c.FlowLimited {
		addf("One flow reached %s and many reached %s. A transfer uses one for each pair of ranks, "+
			"unless kvtune tune finds a NIXL thread setting that adds more.", p.Network.FlowRate, p.Network.Rate)
	}
	if c.NeededContext > 0 {
		addf("%s is configured for %d tokens of context, and the workload needs %d.", model, p.Workload.Model.MaxContext, c.NeededContext)
	}
	if c.MultiNodeTP > 0 {
		addf("A worker of %d GPUs spans nodes. Tensor parallelism over a network is far slower than is assumed here.", c.MultiNodeTP)
	}
	if c.DataParallel {
		addf("With data-parallel attention a prompt attends on only some of a worker's GPUs. " +
			"The plan has it use all, so a lone request takes longer than shown.")
	}
	if p.Shape != nil {
		addf("The size of the transfer is as given, and not the model's. Compute and memory are those of %s.", model)
	}
	load := p.Workload
	load.Model.Name = model
	return append(notes, load.Notes()...)
}

func planNext(p *plan.Plan) result.Next {
	again := func(flags string) result.Next {
		return result.Next{Advice: "run kvtune plan again, with " + flags + "."}
	}
	n := p.Network
	switch {
	case len(p.Obstacles) > 0:
		return result.Next{Command: "kvtune explain " + string(p.Obstacles[0].ID)}
	case p.Shortage != nil && p.Shortage.NeededGPUs > 0:
		return again(fmt.Sprintf("--gpus %d", p.Shortage.NeededGPUs))
	case p.Shortage != nil && p.Shortage.LeastTP > 0:
		return again(fmt.Sprintf("--prefill-tp %d --decode-tp %[1]d", p.Shortage.LeastTP))
	case p.Shortage != nil:
		return again("a --gpu that has more memory; kvtune models lists them")
	}
	for _, remedy := range p.Remedies {
		// --link-gbps does not go with --from.
		if remedy.Change != plan.FasterLink || n.Origin == plan.Given {
			return again(describeRemedy(remedy).Flags)
		}
	}
	switch {
	case p.CapMissedBy != "":
		return result.Next{Command: "kvtune explain " + string(slowStages[p.CapMissedBy].ID)}
	case n.Origin != plan.Tuned || n.Loopback:
		return result.Next{Advice: "find the settings and their real rate between two nodes. With the same workload flags, run", Command: "kvtune tune HOST --out kv.json"}
	}
	saved := shell.Quote(n.File)
	if saved != shortName(saved) {
		saved = "RESULT"
	}
	return result.Next{Command: "kvtune inject FILES --from " + saved + " --write"}
}
