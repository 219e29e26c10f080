package live

import (
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/remote"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/transport"
)

// What a run takes besides the memory that its trials count. CUDA's figures are estimates.
const (
	runMemory      = remote.OwnMemory + 128*unit.MiB // a trial's program and libraries, and socket buffers
	cudaHostMemory = 512 * unit.MiB
	// cudaMemory covers a CUDA context and the trial's buffer, and leaves as much again for the engine's next batch.
	cudaMemory = 2 * (640*unit.MiB + transport.WindowSize)
)

// hasGPU is true where the worker uses one, or its container can see one.
func (e *end) hasGPU() bool {
	return e.view.FreeGPUMemory > 0 || slices.ContainsFunc(e.view.Processes, func(p process.Snapshot) bool { return p.CUDADriver })
}

// spareMemory is what a trial may take beside a worker, which keeps a quarter of what is free.
func (e *end) spareMemory(task tune.Task) (spare unit.Bytes, known bool) {
	spare = e.visit.FreeMemory*3/4 - runMemory
	if task.UsesGPU() && e.hasGPU() {
		spare -= cudaHostMemory
	}
	return spare, e.visit.FreeMemory > 0 && !e.IsHost() && (e.visit.Limited || !e.limited)
}

// Check refuses a task that does not fit beside the workers, and gives the reasons to ask the user before one that does.
func (p *Pair) Check(task tune.Task) (risks []string, err error) {
	for _, e := range p.workers() {
		if spare, known := e.spareMemory(task); !known {
			risks = append(risks, fmt.Sprintf("the free memory of %s could not be read", e.Name))
		} else if lacking := task.LeastMemory(e.Role) - spare; lacking > 0 {
			return nil, finding.WithHint(
				fmt.Errorf("%s has %s of memory free, and this run needs %s to be safe beside its worker", e.Name, e.visit.FreeMemory, e.visit.FreeMemory+lacking*4/3),
				"raise its memory limit, or name a spare replica with --%s-on", e.Role)
		}
		switch free := e.view.FreeGPUMemory; {
		case !task.UsesGPU() || !e.hasGPU():
		case free == 0:
			risks = append(risks, fmt.Sprintf("the free GPU memory of %s could not be read (%s)", e.Name, e.view.NoGPUMemory))
		case free < cudaMemory:
			return nil, finding.WithHint(fmt.Errorf("a GPU of %s has %s free, and a trial needs %s to be safe beside its worker", e.Name, free, cudaMemory),
				"have one replica's engine take less of the GPU and name it with --%s-on, or measure without the GPU with --memory host", e.Role)
		}
		if risk := e.serving(); risk != "" {
			risks = append(risks, risk)
		}
	}
	return risks, nil
}

// serving says why the worker may be answering requests. It is "" only for one that was seen to be idle.
func (e *end) serving() string {
	rose := func(c *metrics.Count) bool { return c != nil && c.Value > 0 }
	switch {
	case slices.ContainsFunc(e.view.Metrics, func(r metrics.Reading) bool {
		return r.Load.Active() || rose(r.Served) || rose(r.Answered) || rose(r.Transferred)
	}):
		return e.Name + " is serving requests"
	case slices.ContainsFunc(e.view.Processes, func(p process.Snapshot) bool { return len(p.Sockets) > 0 }):
		return e.Name + " is moving data"
	case len(e.view.Metrics) == 0:
		return fmt.Sprintf("%s may be serving, as its metrics could not be read (%s)", e.Name, e.view.NoMetrics)
	}
	return ""
}
