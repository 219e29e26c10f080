package remote

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// An InspectRequest says what to collect about the worker at an end.
type InspectRequest struct {
	Name   string // the prefix for the Source of all evidence
	Window time.Duration
	// Spec is what its platform says of the worker.
	Spec worker.Worker
	// Metrics are the places at which the worker is declared to speak HTTP. A request to any other port could crash it.
	Metrics []netip.AddrPort
	// Contained leaves out the processes of other containers.
	Contained bool
	GPU       bool // read the GPUs' free memory
}

// An Inspection is what was collected. Where a part is missing, the No... field beside it says why.
type Inspection struct {
	Processes   []process.Snapshot
	NoProcesses string
	Metrics     []metrics.Reading
	NoMetrics   string
	// FreeGPUMemory is the least that any of the worker's GPUs has.
	FreeGPUMemory unit.Bytes
	NoGPUMemory   string
	// Secrets are the values of the secret variables in the worker's env. They are used only to redact its log.
	Secrets []string
	Model   *profiles.Model // nil unless the worker's can be sized there
}

func (a *server) inspect(ctx context.Context, l InspectRequest) *Inspection {
	var inspection Inspection
	var scraping sync.WaitGroup
	why := func(err error) string { return new(redact.Redactor).Text(err.Error()) }
	scraping.Go(func() {
		var pages []metrics.Page
		for _, at := range l.Metrics {
			pages = append(pages, metrics.PageAt(&url.URL{Scheme: "http", Host: at.String(), Path: "/metrics"}))
		}
		var err error
		if inspection.Metrics, err = metrics.Watch(ctx, l.Name+" metrics", pages, l.Window, new(redact.Redactor)); err != nil {
			inspection.NoMetrics = why(err)
		}
	})
	var err error
	var secrets redact.Redactor
	inspection.Processes, err = a.watchWorker(ctx, l, &secrets)
	inspection.Secrets = secrets.Known()
	if err != nil {
		inspection.NoProcesses = why(err)
	}
	scraping.Wait()
	var configs []worker.Worker
	for _, p := range inspection.Processes {
		configs = append(configs, p.Config)
	}
	load, _ := worker.WorkloadOf(unit.PerRole[[]worker.Worker]{Prefill: append(configs, l.Spec)}) // the caller meets the same error
	inspection.Model = load.Model
	if l.GPU {
		if inspection.FreeGPUMemory, err = freeGPUMemory(ctx); err != nil {
			inspection.NoGPUMemory = why(err)
		}
	}
	return &inspection
}

func (a *server) watchWorker(ctx context.Context, l InspectRequest, r *redact.Redactor) ([]process.Snapshot, error) {
	table, err := process.Open("/proc")
	if err != nil {
		return nil, err
	}
	table.Instance = l.Name
	pids, err := table.Find()
	if err != nil {
		return nil, err
	}
	if pids = slices.DeleteFunc(pids, func(pid int) bool { return l.Contained && !table.InThisContainer(pid) }); len(pids) == 0 {
		return nil, errors.New("no process of this container has loaded UCX")
	}
	snapshots, err := table.Watch(ctx, pids, l.Window, r)
	// Another user's process must not choose what this one loads.
	own := slices.DeleteFunc(slices.Clone(snapshots), func(s process.Snapshot) bool { return !table.IsOwn(s.PID) })
	if len(own) > 0 {
		a.adoptEnv(own[max(0, slices.IndexFunc(own, func(s process.Snapshot) bool { return s.NIXL != "" }))])
	}
	return snapshots, err
}

// adoptEnv makes this process look for libraries, GPUs and models where a worker does, since the worker's launch script
// may have set those paths.
func (a *server) adoptEnv(s process.Snapshot) {
	for _, entry := range s.Environ {
		findsModel := slices.Contains([]string{"HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, entry.Name)
		if findsModel || trial.Inherits(entry.Name+"=") {
			_ = os.Setenv(entry.Name, entry.Value) // it was a valid entry there
		}
	}
	a.libraries.UCX = s.Library
	if s.NIXL != "" {
		a.libraries.NIXL = filepath.Join(filepath.Dir(s.NIXL), "libnixl_capi.so")
	}
	devices, _ := s.Config.Value(ucxenv.NetDevices)
	a.devices = strings.Split(devices, ",")
}

// freeGPUMemory asks nvidia-smi. Asking CUDA would need a context, which itself takes GPU memory that may not be free.
func freeGPUMemory(ctx context.Context) (least unit.Bytes, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	query := exec.CommandContext(ctx, "nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits")
	if visible := os.Getenv("CUDA_VISIBLE_DEVICES"); visible != "" {
		query.Args = append(query.Args, "--id="+visible)
	}
	output, err := query.Output()
	if err != nil {
		return 0, err
	}
	for line := range strings.SplitSeq(strings.TrimSpace(string(output)), "\n") {
		mebibytes, err := strconv.ParseUint(strings.TrimSpace(line), 10, 32)
		if err != nil {
			return 0, errors.New("nvidia-smi says " + strconv.Quote(line))
		}
		free := max(unit.Bytes(mebibytes)*unit.MiB, 1)
		least = min(cmp.Or(least, free), free)
	}
	return least, nil
}
