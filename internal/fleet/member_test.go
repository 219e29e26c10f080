package fleet

import (
	"context"
	"net"
	"os"
	"strings"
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

// loopbackJob gives the config of each rank of a job on free ports. Rank 0 has no address, so it only dials.
func loopbackJob(t *testing.T, followers int) func(rank int, token string) Config {
	hosts := []string{""}
	for range followers {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer func() { _ = listener.Close() }()
		hosts = append(hosts, listener.Addr().String())
	}
	return func(rank int, token string) Config {
		roster, err := NewRoster("", "0", 0, variables{dstackHosts: strings.Join(hosts, "\n")}.get)
		require.NoError(t, err)
		roster.Rank = rank
		key, err := agent.KeyOf(token)
		require.NoError(t, err)
		return Config{Roster: roster, Agent: agent.Config{Key: key}, Wait: time.Minute, Job: tune.Job{Transport: trial.Builtin}, Progress: func(string) {}}
	}
}

func startFollower(ctx context.Context, config Config) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := Run(ctx, config)
		done <- err
	}()
	return done
}

func TestGatherTellsAWrongTokenFromAJoinedNode(t *testing.T) {
	rank := loopbackJob(t, 3)
	dismissed, abandoned := startFollower(t.Context(), rank(1, "ours")), startFollower(t.Context(), rank(2, "ours"))
	startFollower(t.Context(), rank(3, "another"))
	members := gather(t.Context(), rank(0, "ours"), "")
	require.ErrorIs(t, members[3].loss(), agent.ErrWrongToken)

	require.NoError(t, members[1].dismiss())
	require.NoError(t, <-dismissed)
	members[2].orders.Close()
	assert.ErrorContains(t, <-abandoned, "lost rank 0")
}

func TestANodeThatComesTooLateDoesNotFailTheJob(t *testing.T) {
	rank := loopbackJob(t, 1)
	leader := rank(0, "ours")
	leader.Wait = time.Millisecond
	require.ErrorContains(t, gather(t.Context(), leader, "")[1].loss(), "never joined")
	assert.NoError(t, <-startFollower(t.Context(), rank(1, "ours")))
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
			gauge, err := tune.NewGauge(client, tune.Job{Transfer: transfer, Memory: tune.Host, Transport: trial.Builtin}, 50*time.Millisecond)
			require.NoError(t, err)
			var releases []time.Time
			_, elapsed, err := gauge.TrialOnCue(ucxenv.Both(nil), transfer.Threads, func() {
				time.Sleep(pause)
				releases = append(releases, time.Now())
			})
			require.NoError(t, err)
			require.Len(t, releases, 1)
			assert.Less(t, elapsed, time.Since(releases[0]), "all of the timed part comes after the cue")
		})
	}
}
