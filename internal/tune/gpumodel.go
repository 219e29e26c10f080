package tune

import (
	"time"

	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/transport"
)

const (
	// copyCost is one synchronous copy between a GPU and unpinned memory, which UCX makes for each fragment.
	// It is an assumption: at 8 KiB fragments it gives the 2 to 5 Gbit/s that untuned GPU servers report.
	copyCost = 10 * time.Microsecond
	// fragmentHeader is what UCX's own header takes out of each segment.
	fragmentHeader = 16
)

// slowdown is what to multiply the measured time of a step by, for the memory that the workers use.
func (r *harness) slowdown(m transport.Measurement, request trial.Request, step int) float64 {
	if !r.modelsGPU() {
		return 1
	}
	if r.transport == trial.NIXL {
		// NIXL does not say how busy its threads are. They count as fully busy, unless the network is known to be the limit.
		s := request.Plan.Steps[step]
		if s.Sustained == 0 || m.Rate() < nearLimit*s.Sustained {
			m.SenderBusy = m.Elapsed
		}
		m.SenderThreads = float64(request.Plan.Layout(unit.Prefill).Ranks)
	}
	return gpuSlowdown(m, request)
}

// gpuSlowdown is how much longer a measurement in host memory would take from GPU memory. The copies
// keep the sender busier, which costs nothing while it has time to spare on a slow link.
func gpuSlowdown(m transport.Measurement, request trial.Request) float64 {
	segments, _ := request.Env.Prefill.Segments() // the trial ran, so the sizes are valid
	var fragments int64
	for _, group := range m.Slice {
		fragments += int64(group.Count) * group.Size.CeilDiv(segments.TX-fragmentHeader)
	}
	copying := float64(fragments) * float64(m.Bytes/m.Slice.Bytes()) * float64(copyCost)
	sender := float64(m.SenderBusy) + copying/max(1, m.SenderThreads)
	// The receiver's spinning hides how busy it is, so only its copies count.
	receiver := copying / float64(request.Plan.Layout(unit.Decode).Threads())
	return max(1, max(sender, receiver)/float64(m.Elapsed))
}
