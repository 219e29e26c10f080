package deploy

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// mixed checks both ways in which an old worker can meet a new one.
func mixed(old, now ucxenv.Pair) error {
	if err := (ucxenv.Pair{Prefill: old.Prefill, Decode: now.Decode}).Check(); err != nil {
		return err
	}
	return ucxenv.Pair{Prefill: now.Prefill, Decode: old.Decode}.Check()
}

func soundPair(t *rapid.T) ucxenv.Pair {
	sizes := rapid.MapOf(rapid.SampledFrom([]string{tx, rx}), rapid.SampledFrom([]string{"16k", "65536", "256k", "1M", "4m"}))
	pair := ucxenv.Pair{Prefill: sizes.Draw(t, "prefill"), Decode: sizes.Draw(t, "decode")}
	if pair.Check() != nil {
		return pair.With(ucxenv.Both(ucxenv.Set{rx: "4m"}))
	}
	return pair
}

func segmentsOf(t require.TestingT, env ucxenv.Pair, role unit.Role) ucxenv.Segments {
	segments, err := env.Of(role).Segments()
	require.NoError(t, err)
	return segments
}

func TestOldAndNewWorkersCanMeet(t *testing.T) {
	texts, folder := fixtures(t), t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom([]string{"groups.dstack.yml", "compose.yaml", "objects.yaml"}).Draw(t, "fixture")
		path := save(t, folder, name, texts[name])
		inject(t, request(soundPair(t), Together), path)
		if rapid.Bool().Draw(t, "the old values are the user's") {
			save(t, folder, name, ledgerLine.ReplaceAllString(load(t, path), ""))
		}
		old, wanted := envOf(t, path), soundPair(t)
		plan, err := Inject([]string{path}, request(wanted, Rolling))
		if err != nil {
			require.ErrorContains(t, err, "crashes the receiver")
			require.Error(t, old.With(wanted).Check(), "refused, though the user's values allow it")
			return
		}
		if strings.Contains(strings.Join(plan.Warnings, " "), "--stage rx") {
			inject(t, request(wanted, StageRX), path)
			staged := envOf(t, path)
			require.NoError(t, mixed(old, staged))
			require.Equal(t, old.Without(rx), staged.Without(rx))
			require.NotEqual(t, old, staged, "the warning was needless")
			old = staged
		}
		require.NotContains(t, inject(t, request(wanted, Rolling), path), "--stage rx")
		now := envOf(t, path)
		require.NoError(t, now.Check())
		require.NoError(t, mixed(old, now))
		for _, role := range unit.Roles() {
			require.GreaterOrEqual(t, segmentsOf(t, now, role).RX, segmentsOf(t, old, role).RX)
		}
	})
}

func TestShrinkingFromThePastedMegabyte(t *testing.T) {
	path := save(t, t.TempDir(), "s.yml", "env: [UCX_TCP_TX_SEG_SIZE=1m, UCX_TCP_RX_SEG_SIZE=1m]\n"+service("- SERVE"))
	assert.Contains(t, inject(t, request(tuned, Rolling), path), "keeps its RX segment of 1m")
	assert.Equal(t, tuned.With(ucxenv.Both(ucxenv.Set{rx: "1m"})), runAsDstack(t, load(t, path)))
	inject(t, request(tuned, Together), path)
	assert.Equal(t, tuned, runAsDstack(t, load(t, path)))
}

func TestAnRXSegmentInAnotherFileIsNotLowered(t *testing.T) {
	folder := t.TempDir()
	save(t, folder, "base.yaml", deployment("decode", "image: x\nenv: [{name: UCX_TCP_RX_SEG_SIZE, value: 1m}]")+"---\n"+deployment("prefill", "image: x"))
	patch := save(t, folder, "patch.yaml", deployment("decode", "args: [x]"))
	inject(t, request(tuned, Rolling), folder)
	assert.Equal(t, "1m", envOf(t, patch).Decode[rx])

	save(t, folder, "worker.vars", "UCX_TCP_RX_SEG_SIZE=2m\n")
	compose := save(t, folder, "compose.yml", "services:\n  decode:\n    env_file: [{path: worker.vars}]\n")
	inject(t, request(tuned, Rolling), compose)
	assert.Equal(t, "2m", envOf(t, compose).Decode[rx])
}

func TestTheUsersTXSegmentCounts(t *testing.T) {
	path := save(t, t.TempDir(), "s.yml", "env: [UCX_TCP_TX_SEG_SIZE=1m, UCX_TCP_RX_SEG_SIZE=1m]\n"+service("- SERVE"))
	_, err := Inject([]string{path}, request(ucxenv.Pair{Decode: ucxenv.Set{tx: "64k", rx: "256k"}}, Together))
	assert.ErrorContains(t, err, "s.yml:4) would be 1m and the RX segment of decode")
}

func TestOneRolesFileIsCheckedAgainstWhatTheOtherIsToGet(t *testing.T) {
	path := save(t, t.TempDir(), "p.yaml", deployment("prefill", "image: x"))
	_, err := Inject([]string{path}, request(ucxenv.Pair{Prefill: tuned.Prefill}, Rolling))
	assert.ErrorContains(t, err, "decode (not in these files) only 64k")
	assert.Contains(t, inject(t, request(tuned, Rolling), path), "has no decode worker beside it")
}
