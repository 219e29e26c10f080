package plan

import (
	"fmt"
	"math"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// with is the fleet after a change to its request. It is nil where the change makes no sense for the model.
func (f *fleet) with(change func(*Request)) *fleet {
	r := f.Request
	change(&r)
	changed, err := newFleet(r)
	if err != nil {
		return nil
	}
	return changed
}

// meeting is a split that meets the cap after a change, if there is one.
func (f *fleet) meeting(change func(*Request)) (Split, bool) {
	changed := f.with(change)
	if changed == nil {
		return Split{}, false
	}
	best := changed.sampledLead()
	return best, best.MeetsTTFT
}

// A Remedy is one change that alone lets a split meet the TTFT cap.
type Remedy struct {
	Change string        `json:"change"`
	Flags  string        `json:"flags"` // that plan for it
	Split  string        `json:"split"`
	TTFT   unit.Duration `json:"ttft_ms"`
}

// remedies tries each change that a user could make. Every one that is returned has been solved and meets the cap.
func (f *fleet) remedies() []Remedy {
	var remedies []Remedy
	try := func(change func(*Request), text, flags string) bool {
		split, meets := f.meeting(change)
		if meets {
			remedies = append(remedies, Remedy{Change: text, Flags: flags, Split: split.Name(), TTFT: split.TTFT})
		}
		return meets
	}
	load := f.Workload

	link := func(step int) func(*Request) {
		return func(r *Request) { r.Network = GivenNetwork(linkLadder(step)) }
	}
	if step, ok := f.nearestMeeting(0, linkLadderTop, link); ok {
		rate := plain(float64(linkLadder(step)))
		try(link(step), fmt.Sprintf("a link of %s Gbit/s", rate), "--link-gbps "+rate)
	}
	if load.KVDType == profiles.KV16 {
		try(func(r *Request) {
			r.Workload.KVDType = profiles.KV8
			r.Measured.DecodeKVTokens *= 2
		}, "an fp8 KV cache", "--kv-dtype fp8")
	}
	if load.Engine.Traits().ChunkSize == 0 {
		try(func(r *Request) { r.Workload.Engine = profiles.SGLang }, "SGLang, which sends KV during prefill", "--engine sglang")
	}
	// A measured rate is that of one size of worker, and says nothing of another.
	for tp := 2 * load.PrefillTP; tp < f.GPUs && f.Measured.PrefillTokensPerSecond == 0; tp *= 2 {
		if try(func(r *Request) { r.Workload.PrefillTP = tp }, fmt.Sprintf("prefill workers of %d GPUs", tp), fmt.Sprintf("--prefill-tp %d", tp)) {
			break
		}
	}
	step := min(load.PrefillTP, load.DecodeTP)
	gpus := func(workers int) func(*Request) { return func(r *Request) { r.GPUs = workers * step } }
	if workers, ok := f.nearestMeeting(f.GPUs/step, MaxGPUs/step, gpus); ok {
		try(gpus(workers), fmt.Sprintf("%d GPUs", workers*step), fmt.Sprintf("--gpus %d", workers*step))
	}
	clients := func(count int) func(*Request) { return func(r *Request) { r.Workload.Concurrency = count } }
	if count, ok := f.nearestMeeting(load.Concurrency, 1, clients); ok {
		try(clients(count), fmt.Sprintf("a concurrency of %d", count), fmt.Sprintf("--concurrency %d", count))
	}
	return remedies
}

// nearestMeeting bisects between a setting that misses the cap and the furthest one, for the nearest that meets it.
func (f *fleet) nearestMeeting(missing, furthest int, change func(setting int) func(*Request)) (int, bool) {
	if _, meets := f.meeting(change(furthest)); !meets {
		return 0, false
	}
	for middle := (missing + furthest) / 2; middle != missing && middle != furthest; middle = (missing + furthest) / 2 {
		if _, meets := f.meeting(change(middle)); meets {
			furthest = middle
		} else {
			missing = middle
		}
	}
	return furthest, true
}

// The link ladder is the rates with two significant digits, from 0.001 up to 800 Gbit/s, the fastest Ethernet.
const (
	stepsPerDecade = 90
	linkLadderTop  = 5*stepsPerDecade + 70
)

func linkLadder(step int) unit.Rate {
	return unit.Rate(float64(10+step%stepsPerDecade) * math.Pow10(step/stepsPerDecade) / 1e4)
}

// A Measurement is the one figure that is most worth measuring before the plan is trusted.
type Measurement struct {
	What string `json:"what"`
	How  string `json:"how"`
	// Decisive says that an error of the size of doubt would change the best split, or whether it meets the cap.
	Decisive bool   `json:"decisive"`
	Why      string `json:"why"`
}

// doubt is the factor by which a figure that was not measured is moved either way.
const doubt = 1.5

// A guess is a figure that the plan rests on, and a way to scale it.
type guess struct {
	what, how string
	measured  bool
	scale     func(r *Request, factor float64)
}

func (f *fleet) guesses() []guess {
	return []guess{
		{
			"the prefill rate", "time one prompt on one worker, and pass --prefill-tokens-per-second",
			f.Measured.PrefillTokensPerSecond > 0,
			func(r *Request, factor float64) {
				r.Measured.PrefillTokensPerSecond = factor * f.newTokens() / float64(f.prefillTime)
			},
		},
		{
			"the decode rate", "load one worker with this workload, and pass --decode-tokens-per-second with --decode-batch",
			f.Measured.DecodeTokensPerSecond > 0,
			func(r *Request, factor float64) {
				r.Measured.DecodeBatch = 1
				r.Measured.DecodeTokensPerSecond = factor * float64(f.Workload.OutputTokens) / float64(f.answers[0])
			},
		},
		{
			"the KV rate of the link", "run kvtune tune HOST --out kv.json between two nodes, and pass --from kv.json",
			f.Network.measured.Bytes > 0 && !f.Network.Loopback,
			func(r *Request, factor float64) { r.Network = GivenNetwork(unit.Rate(factor) * f.rate) },
		},
		{
			"the size of decode's KV cache", "read it from a worker's start-up log, and pass --decode-kv-tokens",
			f.Measured.DecodeKVTokens > 0,
			func(r *Request, factor float64) {
				r.Measured.DecodeKVTokens = int(factor * float64(f.decode.kvTokens()))
			},
		},
	}
}

// noticeable is the least share of throughput for which one split is said to beat another.
const noticeable = 0.01

// measureFirst moves each guess both ways, and names the one at which keeping best would cost most. If best stays
// best throughout, it names the one that moves its figures most. It is nil once everything is measured.
func (f *fleet) measureFirst(best Split) *Measurement {
	var first *Measurement
	mostRegret, mostShift := 0.0, -1.0
	for _, g := range f.guesses() {
		if g.measured {
			continue
		}
		for _, move := range []struct {
			factor float64
			words  string
		}{{1 / doubt, "a third lower"}, {doubt, "half as high again"}} {
			changed := f.with(func(r *Request) { g.scale(r, move.factor) })
			kept := changed.split(best.Prefill)
			regret, outcome := regretOf(kept, changed.sampledLead())
			if regret == 0 && kept.MeetsTTFT != best.MeetsTTFT {
				regret, outcome = noticeable, fmt.Sprintf("%s would %s the cap, at %s", best.Name(), meetOrMiss(kept.MeetsTTFT), kept.TTFT)
			}
			shift := max(math.Abs(math.Log(kept.RequestsPerSecond/best.RequestsPerSecond)), math.Abs(math.Log(float64(kept.TTFT+1)/float64(best.TTFT+1))))
			if regret < mostRegret || regret == mostRegret && shift <= mostShift {
				continue
			}
			mostRegret, mostShift = regret, shift
			first = &Measurement{What: g.what, How: g.how, Decisive: regret > 0, Why: fmt.Sprintf("if it is %s, %s", move.words, outcome)}
			if regret == 0 {
				first.Why = fmt.Sprintf("no one figure that is off by half changes the best split, but if this is %s, %s gives %s requests/s at a TTFT of %s",
					move.words, best.Name(), Figure(kept.RequestsPerSecond), kept.TTFT)
			}
		}
	}
	return first
}

// regretOf is the share of throughput that keeping one split loses against a rival, and that in words.
// Missing a cap that the rival meets loses everything, and where both miss it, TTFT is what counts.
func regretOf(kept, rival Split) (float64, string) {
	loss, lag := 1-kept.RequestsPerSecond/rival.RequestsPerSecond, 1-float64(rival.TTFT)/float64(kept.TTFT)
	switch {
	case rival.MeetsTTFT && !kept.MeetsTTFT:
		return 1, fmt.Sprintf("%s meets the cap and %s does not", rival.Name(), kept.Name())
	case !rival.MeetsTTFT && !kept.MeetsTTFT && lag > noticeable:
		return lag, fmt.Sprintf("%s comes closer to the cap than %s, at %s against %s", rival.Name(), kept.Name(), rival.TTFT, kept.TTFT)
	case rival.MeetsTTFT && kept.MeetsTTFT && loss > noticeable:
		return loss, fmt.Sprintf("%s beats %s by %s", rival.Name(), kept.Name(), gain(rival.Outcome, kept.Outcome))
	}
	return 0, ""
}

func meetOrMiss(meets bool) string {
	if meets {
		return "meet"
	}
	return "miss"
}
