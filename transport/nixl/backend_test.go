//go:build linux && !noucx

package nixl

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/internal/native"
	"github.com/kvtune/kvtune/transport/internal/replaytest"
)

// These run on the stand-in, which keeps a journal. The tests of the command line also run on real NIXL.
func openStandIn(t *testing.T, role transport.Role) transport.Agent {
	replaytest.OnLoopback(t)
	u := testenv.NewestUCX(t)
	agent, info, err := Open(Options{Library: u.StandInNIXL(), Role: role})
	require.NoError(t, err)
	assert.Equal(t, u.StandInNIXL(), info.Library)
	assert.Equal(t, u.Library(), info.UCX.Library)
	t.Cleanup(agent.Close)
	return agent
}

func TestNIXLIsCalledAsEachEngineCallsIt(t *testing.T) {
	for engine, want := range map[profiles.Engine][]string{
		profiles.VLLM:     {"decode-1 sync=2 num_threads=2 split_batch_size=8", "prefill-0 sync=2 num_threads=4 split_batch_size=1024", "prefill-0 was notified"},
		profiles.VLLMPush: {"prefill-0 sync=2 num_threads=2 split_batch_size=8", "decode-1 sync=2 num_threads=4 split_batch_size=1024", "decode-1 was notified"},
		profiles.SGLang:   {"prefill-0 sync=1 num_threads=2 split_batch_size=8", "decode-1 sync=1 num_threads=0 split_batch_size=1024", "decode-0 was notified"},
	} {
		t.Run(string(engine), func(t *testing.T) {
			prefill, decode := openStandIn(t, transport.Prefill), openStandIn(t, transport.Decode)
			var takeJournal func() string
			native.Bind(native.Load(testenv.NewestUCX(t).StandInNIXL()), "nixlsim_journal", &takeJournal)
			takeJournal()
			step := transport.Step{
				List: profiles.List{{Count: 3, Size: 200_001}, {Count: 13, Size: 7}}, Inflight: 2,
				Threads: profiles.Threads{NumThreads: 2, SplitBatchSize: 8}, Duration: transport.Duration(20 * time.Millisecond), Expected: 100,
			}
			plan := transport.Plan{Engine: engine, Op: engine.Op(), Pairs: 2, PrefillRanks: 1, Steps: []transport.Step{step, step}}
			for _, m := range replaytest.Both(t, prefill, decode, plan) {
				assert.Equal(t, step.List, m.Slice)
				assert.GreaterOrEqual(t, m.Bytes, 4*m.Slice.Bytes(), "two pairs with two transfers in flight")
				assert.Positive(t, m.Held)
				assert.Less(t, m.Held, m.Elapsed)
			}
			var journal string
			require.Eventually(t, func() bool {
				journal += takeJournal()
				return strings.Contains(journal, want[2])
			}, time.Minute, 5*time.Millisecond)
			assert.Subset(t, strings.Split(journal, "\n"), want)
			assert.NotContains(t, journal, "prefill-1")
		})
	}
}

func TestBadMetadataAndOtherLibrariesAreRefused(t *testing.T) {
	agent, single := openStandIn(t, transport.Decode), transport.Layout{Pairs: 1, Ranks: 1}
	require.NoError(t, agent.Start(single))
	for _, address := range []string{"", `{"agents":[]}`, `{"agents":[""]}`, `{"agents":["eA==","eA=="]}`} {
		assert.ErrorContains(t, agent.Connect(t.Context(), []byte(address), single), "malformed")
	}
	assert.EqualError(t, agent.Connect(t.Context(), []byte(`{"agents":["eA=="]}`), single), "NIXL failed at connecting to the peer")

	_, _, err := Open(Options{Library: testenv.NewestUCX(t).Library()})
	assert.ErrorContains(t, err, "lacks the function nixl_capi_")
}
