package tune

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
)

func proposalsFor(t *testing.T, on trial.Transport, engine profiles.Engine, version string, limit probe.Limit) *proposals {
	w := profiles.DefaultWorkload()
	w.Engine = engine
	transfer, err := w.Transfer()
	require.NoError(t, err)
	client, err := agent.DialSelf(t.Context(), unit.Decode, agent.Config{Local: trial.Local{MaxMemory: trial.DefaultMaxMemory}})
	require.NoError(t, err)
	t.Cleanup(client.Close)
	r, err := newHarness(client, Job{Workload: &w, Transfer: transfer, Engine: engine, EngineVersion: version, Memory: Host, Transport: trial.Builtin})
	require.NoError(t, err)
	r.transport, r.stepTime = on, time.Second
	return propose(r, &probe.Link{SingleFlowLimit: limit}, DefaultMaxPinned)
}

func namesOf(stages ...[]knob) (names []string) {
	for _, k := range slices.Concat(stages...) {
		names = append(names, k.Name)
	}
	return names
}

func TestWhatTheProbeFoundToBeTheLimitIsTriedFirst(t *testing.T) {
	for limit, want := range map[probe.Limit]string{
		probe.LimitCPU: "0 threads", probe.LimitFlow: "8 threads, split 3", probe.LimitWindow: "8 threads, split 3",
	} {
		assert.Equal(t, want, proposalsFor(t, trial.NIXL, profiles.VLLM, "", limit).first[0].Name, limit)
	}
}

func TestOnlyNIXLRacesTheMutexAndFewerThreads(t *testing.T) {
	p := proposalsFor(t, trial.NIXL, profiles.VLLM, "", probe.LimitCPU)
	assert.Subset(t, namesOf(p.start, p.first, p.second), []string{"USE_MT_MUTEX=y", "0 threads", "1 thread", "2 threads", "8 threads"})
	p = proposalsFor(t, trial.UCX, profiles.VLLM, "", probe.LimitCPU)
	assert.Equal(t, []string{"1m/1m", "8 threads, split 3", "4 threads, split 7", "8 threads"}, namesOf(p.start, p.first))
}

func TestASettingIsOfferedOnlyToAReleaseThatTakesIt(t *testing.T) {
	for _, c := range []struct {
		engine  profiles.Engine
		version string
		first   []string
		skipped string
		needs   string
	}{
		{profiles.VLLM, "0.34.0", []string{"8 threads, split 3", "4 threads, split 7", "8 threads"}, "", ""},
		{profiles.VLLM, "v0.33.0rc1", []string{"8 threads", "0 threads"}, "8 threads, split 3", "vLLM 0.34.0 or later"},
		{profiles.VLLM, "0.11.0", nil, "0 threads", "vLLM 0.11.1 or later"},
		{profiles.SGLang, "0.5.12.post1", []string{"8 threads, split 7", "4 threads, split 14", "2 threads, split 28"}, "", ""},
		{profiles.SGLang, "0.5.9", nil, "0 threads", "SGLang 0.5.12 or later"},
	} {
		p := proposalsFor(t, trial.NIXL, c.engine, c.version, probe.LimitFlow)
		assert.Equal(t, c.first, namesOf(p.first), c.version)
		if c.skipped != "" {
			assert.Contains(t, p.skipped[familyConcurrency], result.Skip{Setting: c.skipped, Cause: result.NeedsRelease, Detail: c.needs})
		}
	}
}

func TestLargerBlocksAreTriedUnderTheEnginesOwnFlag(t *testing.T) {
	for engine, want := range map[profiles.Engine]string{profiles.VLLM: "--block-size 64", profiles.SGLang: "--page-size 64"} {
		p := proposalsFor(t, trial.NIXL, engine, "", probe.LimitCPU)
		require.Equal(t, []string{want}, namesOf(p.extras))
		assert.Less(t, p.extras[0].transfer.Aged.Count(), p.Transfer.Aged.Count()/3)
	}
}

func TestAConfigWithLargerBlocksHasThatFamilyWhateverElseItHas(t *testing.T) {
	p := proposalsFor(t, trial.NIXL, profiles.SGLang, "", probe.LimitCPU)
	var knobs catalog
	for _, other := range slices.Concat(p.start, p.first, p.second) {
		assert.Equal(t, result.BlockSizeFamily, knobs.familyOf(knobs.config(p.extras[0], other)), other.Name)
		assert.Equal(t, other.family, knobs.familyOf(knobs.config(other)))
	}
}
