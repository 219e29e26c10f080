package deploy

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Tuning is an env and the story of how it was found.
type Tuning struct {
	Env       ucxenv.Pair
	Connector Connector             // its Value is "" if there is none
	Multipath *multipath.Deployment // nil for plain TCP
	Engine    engine.Name           // that was replayed, or "" if that is not known
	// Evidence is sentences on what was measured, for the agent of a dstack preset.
	Evidence []string
	// Uncertainty, such as "inconclusive", is why the env is no ground to lower or remove a setting. It is "" for a firm one.
	Uncertainty string
	// Running is what the workers had when the env was found. It is zero unless all of them were listed.
	Running result.Running
	Found   time.Time
}

// TuningOf is what a result recommends, without what may be a secret. It names those variables for a message.
func TuningOf(r *result.Result) (t Tuning, leftOut string) {
	t = Tuning{Engine: engine.Name(r.TunedEngine()), Uncertainty: r.Doubt()}
	if r.Running != nil && r.Running.SmallestRX > 0 {
		t.Running, t.Found = *r.Running, r.Time
	}
	if n := r.NIXL; n != nil && !n.InEnv {
		// The setting is spelt anew, so that no other text of a saved file reaches a script.
		pool := leaves(n.Setting)
		threads, _ := strconv.Atoi(pool["num_threads"])
		split, _ := strconv.Atoi(pool["ucx_backend_params.split_batch_size"])
		t.Connector = Connector{engine.Of(engine.VLLM).Setting(cmp.Or(threads, n.NumThreads), cmp.Or(split, engine.SplitBatchSize)), cmp.Or(n.Role, unit.Decode), n.Gain()}
	}
	t.Env, leftOut = Settings(r.Env)
	return t, leftOut
}

// WithoutDevices leaves out the tuned hosts' interfaces, since UCX does not start on a worker that lacks them. It says what went.
func (t Tuning) WithoutDevices() (Tuning, []string) {
	prefill, decode := t.Env.Prefill[ucxenv.NetDevices], t.Env.Decode[ucxenv.NetDevices]
	if prefill+decode == "" {
		return t, nil
	}
	said := []string{fmt.Sprintf("left out %s (prefill %q, decode %q), since a deployed worker may see other interfaces; "+
		"the tuned rate was measured with it, and --with-devices writes it", ucxenv.NetDevices, prefill, decode)}
	if t.Env.Prefill.IsOn(ucxenv.BridgeEnable) || t.Env.Decode.IsOn(ucxenv.BridgeEnable) {
		said = append(said, "left out "+ucxenv.BridgeEnable+" too, which without that list would let UCX pick any bridge")
	}
	t.Env = t.Env.Without(ucxenv.NetDevices, ucxenv.BridgeEnable)
	return t, said
}

// MultipathTuningOf is TuningOf for a result that recommends multipath. Each deployment gets the library at a path of its own.
func MultipathTuningOf(r *result.Result) (t Tuning, leftOut string) {
	m, with := r.Multipath, *r
	with.Env, with.NIXL = m.Env.Without(multipath.PreloadVariable), m.NIXL
	t, leftOut = TuningOf(&with)
	t.Multipath = &m.Kernel
	return t, leftOut
}
