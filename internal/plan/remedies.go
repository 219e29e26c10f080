package plan

import (
	"math"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// with is the cluster after a change to its request. It is nil where the change makes no sense for the model.
func (f *cluster) with(change func(*Request)) *cluster {
	r := f.Request
	change(&r)
	changed, err := newCluster(r)
	if err != nil {
		return nil
	}
	return changed
}

// A Remedy is one change that alone lets a split meet the TTFT cap.
type Remedy struct {
	Change Change
	Rate   unit.Rate // for FasterLink
	Count  int       // of GPUs for WiderPrefill and MoreGPUs, and of clients for FewerClients
	Split  Split     // the best one after the change
}

// A Change is a kind of Remedy.
type Change int

// The changes, in the order in which they are tried.
const (
	FasterLink Change = iota + 1
	FP8Cache
	UseSGLang
	WiderPrefill
	MoreGPUs
	FewerClients
)

func (m Remedy) apply(r *Request) {
	switch m.Change {
	case FasterLink:
		r.Network = GivenNetwork(m.Rate)
	case FP8Cache:
		r.Workload.KVDType = profiles.KV8
		r.Measured.DecodeKVTokens *= 2
	case UseSGLang:
		r.Workload.Engine = profiles.SGLang
	case WiderPrefill:
		r.Workload.PrefillTP = m.Count
	case MoreGPUs:
		r.GPUs = m.Count
	case FewerClients:
		r.Workload.Concurrency = m.Count
	}
}

// remedies tries each change that a user could make. Every one that is returned has been solved and meets the cap.
func (f *cluster) remedies() []Remedy {
	var remedies []Remedy
	keep := func(remedy Remedy, meets bool) bool {
		if meets {
			remedies = append(remedies, remedy)
		}
		return meets
	}
	load := f.Workload

	keep(f.leastRemedy(0, fastestLinkStep, func(step int) Remedy { return Remedy{Change: FasterLink, Rate: linkRateAt(step)} }))
	if load.KVDType == profiles.KV16 {
		keep(f.try(Remedy{Change: FP8Cache}))
	}
	if load.Engine.Traits().ChunkSize == 0 {
		keep(f.try(Remedy{Change: UseSGLang}))
	}
	// A measured rate is that of one size of worker, and says nothing of another.
	for tp := 2 * load.PrefillTP; tp < f.GPUs && f.Measured.PrefillTokensPerSecond == 0; tp *= 2 {
		if keep(f.try(Remedy{Change: WiderPrefill, Count: tp})) {
			break
		}
	}
	size := min(load.PrefillTP, load.DecodeTP)
	keep(f.leastRemedy(f.GPUs/size, MaxGPUs/size, func(workers int) Remedy { return Remedy{Change: MoreGPUs, Count: workers * size} }))
	keep(f.leastRemedy(load.Concurrency, 1, func(clients int) Remedy { return Remedy{Change: FewerClients, Count: clients} }))
	return remedies
}

// try fills in the best split after a change, and reports whether that meets the cap.
func (f *cluster) try(remedy Remedy) (Remedy, bool) {
	if changed := f.with(remedy.apply); changed != nil {
		remedy.Split = changed.sampledBest()
	}
	return remedy, remedy.Split.MeetsTTFT
}

// leastRemedy bisects between a setting that misses the cap and the furthest one, for the smallest change that meets it.
func (f *cluster) leastRemedy(missing, furthest int, remedyAt func(setting int) Remedy) (Remedy, bool) {
	least, meets := f.try(remedyAt(furthest))
	if !meets {
		return Remedy{}, false
	}
	for middle := (missing + furthest) / 2; middle != missing && middle != furthest; middle = (missing + furthest) / 2 {
		if remedy, meets := f.try(remedyAt(middle)); meets {
			least, furthest = remedy, middle
		} else {
			missing = middle
		}
	}
	return least, true
}

// The link rates that are tried have two significant digits, from 0.001 up to 800 Gbit/s, the fastest Ethernet.
const (
	stepsPerDecade  = 90
	fastestLinkStep = 5*stepsPerDecade + 70
)

func linkRateAt(step int) unit.Rate {
	return unit.Rate(float64(10+step%stepsPerDecade) * math.Pow10(step/stepsPerDecade) / 1e4)
}
