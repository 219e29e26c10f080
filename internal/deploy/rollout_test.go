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
			save(t, folder, name, markLine.ReplaceAllString(load(t, path), ""))
		}
		// Each edit is made some times over, with any env, before it is rolled out.
		for range 3 {
			running := envOf(t, path)
			for range rapid.IntRange(1, 2).Draw(t, "edits") {
				old, wanted := envOf(t, path), soundPair(t)
				r := request(wanted, Rolling)
				r.Uncertainty = rapid.SampledFrom([]string{"", "modelled"}).Draw(t, "doubt")
				if _, err := Inject([]string{path}, r); err != nil {
					require.ErrorContains(t, err, "crashes the receiver")
					continue
				}
				inject(t, r, path)
				now := envOf(t, path)
				require.NoError(t, now.Check())
				require.NoError(t, mixed(running, now), load(t, path))
				for _, role := range unit.Roles() {
					if original, is := segmentsOf(t, old, role), segmentsOf(t, now, role); r.Uncertainty != "" {
						require.True(t, is.TX >= original.TX && is.RX >= original.RX, "a result in doubt lowered a size")
					}
				}
				if rapid.Bool().Draw(t, "rolled out, and then the second step") {
					r.Rollout = StageTX
					inject(t, r, path)
					running = envOf(t, path)
					require.NoError(t, mixed(now, running))
					for _, role := range unit.Roles() {
						if size := wanted.Of(role)[tx]; size != "" && r.Uncertainty == "" {
							require.Equal(t, segmentsOf(t, wanted, role).TX, segmentsOf(t, running, role).TX)
						}
					}
				}
			}
		}
	})
}

func TestTheFirstStepAndItsRest(t *testing.T) {
	twoMegabytes := ucxenv.Both(ucxenv.SegmentsOf(2 * unit.MiB))
	path := save(t, t.TempDir(), "s.yml", service("- SERVE"))
	_, err := Inject([]string{path}, request(twoMegabytes, StageTX))
	assert.ErrorContains(t, err, "is not written yet")
	for _, step := range []struct {
		rollout Rollout
		tx      string
	}{{Rolling, "64k"}, {StageRX, "64k"}, {Rolling, "64k"}, {StageTX, "2m"}, {Rolling, "2m"}, {StageRX, "64k"}, {Together, "2m"}} {
		inject(t, request(twoMegabytes, step.rollout), path)
		assert.Equal(t, ucxenv.Both(ucxenv.Set{tx: step.tx, rx: "2m"}), runAsDstack(t, load(t, path)), "%+v", step)
	}
}

func TestWhatRunsOnceGetsEverything(t *testing.T) {
	job := strings.ReplaceAll(deployment("prefill", "image: x")+"---\n"+deployment("decode", "image: x"), "Deployment", "Job")
	for _, text := range []string{job, strings.Replace(service("- SERVE"), "service", "task", 1)} {
		path := save(t, t.TempDir(), "f.yml", text)
		inject(t, request(tuned, Rolling), path)
		assert.Equal(t, tuned, envOf(t, path))
	}
}

func TestAResultInDoubtOnlyAdds(t *testing.T) {
	folder := t.TempDir()
	path, preset := save(t, folder, "s.yml", service("- SERVE")), save(t, folder, "p.yml", "type: preset\n")
	inject(t, request(tuned, Together), path, preset)
	before := [2]string{load(t, path), load(t, preset)}
	lower := ucxenv.Both(ucxenv.SegmentsOf(64 * unit.KiB)).With(ucxenv.Pair{Decode: ucxenv.Set{ucxenv.PutEnable: "y"}})
	for _, env := range []ucxenv.Pair{{}, lower} {
		inject(t, Request{Tuning: Tuning{Env: env, Uncertainty: "modelled", Evidence: []string{"A rate."}}, Rollout: Together}, path, preset)
		assert.Equal(t, before, [2]string{load(t, path), load(t, preset)})
	}
	more := ucxenv.Both(ucxenv.SegmentsOf(unit.MiB).With(ucxenv.Set{ucxenv.UseMutex: "y"}))
	inject(t, Request{Tuning: Tuning{Env: more, Uncertainty: "modelled"}, Rollout: Together}, path)
	assert.Equal(t, tuned.With(more), envOf(t, path))

	text, err := Block{Tuning: Tuning{Uncertainty: "inconclusive"}, Format: DstackPrompt}.Text()
	require.NoError(t, err)
	assert.NotContains(t, text, "defaults")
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

func TestASourceThatIsNotReadMayHoldThePastedMegabyte(t *testing.T) {
	const container = "image: x\nenvFrom: [{configMapRef: {name: ucx}}]"
	path := save(t, t.TempDir(), "f.yaml", deployment("prefill", container)+"---\n"+deployment("decode", container))
	inject(t, request(tuned, Rolling), path)
	for _, running := range []ucxenv.Set{nil, ucxenv.SegmentsOf(unit.MiB)} {
		assert.NoError(t, mixed(ucxenv.Both(running), envOf(t, path)))
	}
}

func TestTheRXSegmentOfABaseIsNotLowered(t *testing.T) {
	const own = "image: example/llm\nenv: [{name: " + tx + ", value: 4m}, {name: " + rx + ", value: 4m}]"
	want := tuned.With(ucxenv.Both(ucxenv.Set{rx: "4m"}))
	for _, byInject := range []bool{false, true} {
		folder := overlay(t)
		save(t, folder, "../base/all.yaml", deployment("prefill", own)+"---\n"+deployment("decode", own))
		save(t, folder, "kustomization.yaml", "resources: [../base]\n"+Block{}.patchList())
		if byInject {
			for _, role := range unit.Roles() {
				save(t, folder, patchName(role), deployment(string(role), "args: [x]"))
			}
			inject(t, request(tuned, Rolling), folder)
		} else {
			writePatches(t, Block{Tuning: Tuning{Env: tuned}}, folder)
		}
		assert.Equal(t, want, built(t, folder))
	}
}

func TestOneRolesRXStaysAboveWhatItsPeerSends(t *testing.T) {
	path := save(t, t.TempDir(), "decode.env", "")
	inject(t, request(ucxenv.Both(ucxenv.Set{rx: "2m"}), Together), path)
	inject(t, request(ucxenv.Both(ucxenv.SegmentsOf(4*unit.MiB)), Rolling), path)
	inject(t, request(ucxenv.Pair{}, Rolling), path)
	assert.Equal(t, "4m", envOf(t, path).Decode[rx])
}

func TestATXSegmentThatTheUserRaisedStays(t *testing.T) {
	wanted := request(ucxenv.Both(ucxenv.SegmentsOf(2*unit.MiB)), Rolling)
	folder := t.TempDir()
	path := save(t, folder, "s.yml", service("- SERVE"))
	inject(t, wanted, path)
	save(t, folder, "s.yml", strings.Replace(load(t, path), tx+"=64k", tx+"=2m", 1))
	inject(t, wanted, path)
	assert.Equal(t, wanted.Env, envOf(t, path))
}
