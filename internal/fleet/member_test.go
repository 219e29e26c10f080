package fleet

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

func TestMain(m *testing.M) {
	trial.RunIfChild()
	os.Exit(m.Run())
}

// loopbackJob gives rank 0's config, and a listening node for each token. Rank 0 has no address, so it only dials.
func loopbackJob(t *testing.T, leaderToken string, tokens ...string) (Config, []*node) {
	config := func(rank int, token string, addresses []string) Config {
		key, err := agent.KeyOf(token)
		require.NoError(t, err)
		return Config{
			Roster: Roster{Hosts: addresses, Rank: rank, addresses: addresses}, Agent: agent.Config{Key: key},
			Wait: time.Minute, Job: tune.Job{Transport: trial.Builtin}, Progress: func(string) {},
		}
	}
	addresses, nodes := []string{""}, []*node{nil}
	for _, token := range tokens {
		n, err := listen(t.Context(), config(len(nodes), token, slices.Repeat([]string{"127.0.0.1:0"}, 1+len(tokens))))
		require.NoError(t, err)
		addresses, nodes = append(addresses, n.server.Address().String()), append(nodes, n)
	}
	return config(0, leaderToken, addresses), nodes
}

func startFollower(ctx context.Context, n *node) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := n.run(ctx)
		done <- err
	}()
	return done
}

func TestGatherTellsAWrongTokenFromAJoinedNode(t *testing.T) {
	leader, nodes := loopbackJob(t, "ours", "ours", "ours", "another")
	released, abandoned := startFollower(t.Context(), nodes[1]), startFollower(t.Context(), nodes[2])
	startFollower(t.Context(), nodes[3])
	members := gather(t.Context(), leader, "")
	require.ErrorIs(t, members[3].failure(), agent.ErrWrongToken)

	require.NoError(t, members[1].release())
	require.NoError(t, <-released)
	members[2].orders.Close()
	assert.ErrorContains(t, <-abandoned, "lost rank 0")
}

func TestANodeThatComesTooLateDoesNotFailTheJob(t *testing.T) {
	leader, nodes := loopbackJob(t, "ours", "ours")
	leader.Wait = time.Millisecond
	require.ErrorContains(t, gather(t.Context(), leader, "")[1].failure(), "never joined")
	assert.NoError(t, <-startFollower(t.Context(), nodes[1]))
}

func TestATrialIsNotTimedWhileItWaitsForItsCue(t *testing.T) {
	const pause = 500 * time.Millisecond
	for _, engine := range []profiles.Engine{profiles.VLLM, profiles.VLLMPush} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			transfer, err := profiles.Shape(engine, 4, 64*unit.KiB)
			require.NoError(t, err)
			client, err := agent.DialSelf(t.Context(), unit.Decode, agent.Config{Local: trial.Local{MaxMemory: trial.DefaultMaxMemory}})
			require.NoError(t, err)
			defer client.Close()
			trials, err := tune.NewSampler(client, tune.Job{Transfer: transfer, Memory: tune.Host, Transport: trial.Builtin}, 50*time.Millisecond)
			require.NoError(t, err)
			var releases []time.Time
			_, elapsed, err := trials.TrialOnCue(ucxenv.Both(nil), transfer.Threads, 1, func(int) {
				time.Sleep(pause)
				releases = append(releases, time.Now())
			})
			require.NoError(t, err)
			require.Len(t, releases, tune.Cues)
			assert.Less(t, elapsed, time.Since(releases[1]), "all of the timed part comes after the cue")
		})
	}
}
