package diagnose_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/ucxenv"
)

var update = flag.Bool("update", false, "rewrite docs/findings.md")

// TestMain fixes the seed of the property tests. -rapid.seed still sets another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

func TestAHealthySystemGetsNothingAboveANote(t *testing.T) {
	d := scene{
		env: tunedEnv + "UCX_HOME=/opt/ucx\nUCX_TLS=cuda_copy,tcp,self\nUCX_TCP_SNDBUF=8m\nVLLM_NIXL_SIDE_CHANNEL_HOST=192.0.2.1",
		log: ucxLine("WARN", "unused environment variable: UCX_HOME") +
			ucxLine("DIAG", "net.ipv4.conf.cali1.rp_filter is set to strict mode (1), connections may fail") +
			lane("inter-node", "tcp/bond0") + fastReport + report(1, 2, 9, 1, 56) + vllmLine("EngineDeadError"),
		prefillMetrics: gauges(1, 0, 0.1), decodeMetrics: gauges(40, 0, 0.6), link: 100, flow: 16,
	}.judge(t)
	assert.Empty(t, faults(d))
	assert.Equal(t, "No fault was found, and transfers run at 14.0 Gbit/s (1667 MiB/s).", d.Verdict)
}

func TestTheVerdictSaysWhenItIsNotTheNetwork(t *testing.T) {
	for id, s := range map[finding.ID]scene{
		finding.DecodeBound:  {env: defaults, decodeMetrics: gauges(90, 9, 1)},
		finding.PrefillBound: {env: defaults, prefillMetrics: gauges(2, 30, 0.1)},
	} {
		d := s.judge(t)
		assert.Equal(t, []finding.ID{id}, faults(d))
		assert.Contains(t, d.Verdict, "not the network")
		assert.Nil(t, find(d.Findings, finding.SmallSegments), "UCX tuning is no advice under %s", id)
	}
}

func TestAnotherBackendDoesNotClearTheNetwork(t *testing.T) {
	d := scene{env: "UCX_TLS=tcp", log: sglangServe + "\n" + sglangDecode(1, 15, 0.1)}.judge(t)
	assert.Equal(t, []finding.ID{finding.BackendNotUCX}, faults(d))
	assert.NotContains(t, d.Verdict, "not the network")
	assert.Nil(t, find(d.Findings, finding.SmallSegments))
}

func TestALogThatEndsDuringTheStartSaysSo(t *testing.T) {
	const start, entry = "non-default args: {'model': 'm'}\n", "became ready"
	assert.Contains(t, fmt.Sprint(scene{log: start}.judge(t).Unchecked), entry)
	assert.NotContains(t, fmt.Sprint(scene{log: start + "INFO:     Application startup complete.\n"}.judge(t).Unchecked), entry)
}

func TestQueuedTransfersAreNotBlamedOnCapacity(t *testing.T) {
	d := scene{
		env: defaults, link: 100, flow: 16, interval: time.Minute, prefillMetrics: gauges(0, 12, 0.2),
		decodeMetrics: []string{transferTotals(10, 70, 7e8), transferTotals(310, 2170, 217e8) + gauges(3, 40, 0.95)[0]},
	}.judge(t)
	assert.Equal(t, []finding.ID{finding.SmallSegments}, faults(d))
	assert.Contains(t, find(d.Findings, finding.TransfersQueue).Summary, "about 35 share the path and together move 2.80 Gbit/s")
}

func TestACauseFoldsItsSymptoms(t *testing.T) {
	d := scene{env: defaults, prefillLog: "Releasing expired KV blocks for request r", log: vllmLine("NIXL transfer failure: handshake_failed") +
		vllmLine("NIXL compatibility hash mismatch. Disable this check using enforce_handshake_compat")}.judge(t)
	require.Len(t, d.Findings, 1)
	assert.Equal(t, finding.EngineMismatch, d.Findings[0].ID)
	assert.Len(t, d.Findings[0].Symptoms, 2)
	assert.NotContains(t, fmt.Sprint(d), "enforce_handshake_compat")
	assert.Equal(t, "the speed of transfers", d.Unchecked[0].What)
}

func TestAVariableFromTheImageIsCalledSo(t *testing.T) {
	d := scene{env: tunedEnv, probe: rdmaLink(true), log: ucxLine("INFO", "UCX_* env variables: UCX_TLS=tcp,cuda_copy "+strings.Join(strings.Fields(tunedEnv), " "))}.judge(t)
	assert.Contains(t, fmt.Sprint(find(d.Findings, finding.TLSExcludesFastPath).Evidence), "comes from the image")
}

func TestTheGainOfATunedEnvIsShown(t *testing.T) {
	d := scene{process: soundWorker, tuned: tuneResult}.judge(t)
	assert.Contains(t, d.Verdict, "with the tuned env")
	assert.Contains(t, find(d.Findings, finding.TunedEnvActive).Gain, "now get at least 10.0 Gbit/s, 2.9 times")
}

func TestATunedSizeThatIsTheDefaultNeedNotBeSet(t *testing.T) {
	tuned := &diagnose.Tuned{Env: ucxenv.Both(ucxenv.SegmentsOf(ucxenv.DefaultRXSegment)), Rate: 7}
	d := scene{env: "UCX_TCP_TX_SEG_SIZE=64k", tuned: tuned}.judge(t)
	assert.Empty(t, faults(d))
	assert.NotNil(t, find(d.Findings, finding.TunedEnvActive))
}

func TestAProbesFaultThatTheEnvAvoidsIsANote(t *testing.T) {
	host := probe.Host{Route: probe.Route{Device: "eth0"}, Devices: []probe.Device{
		{Name: "eth0", MTU: 1500}, {Name: "docker0", MTU: 1500, Wrong: true, Why: probe.SharedAddress},
	}}
	link := &probe.Link{Prefill: host, Decode: host, Paths: []probe.Path{{PrefillDevice: "eth0", DecodeDevice: "eth0"}}}
	for devices, want := range map[string]finding.Severity{"all": failure, "eth0,docker0": failure, "eth0": note} {
		d := scene{env: tunedEnv + "UCX_NET_DEVICES=" + devices, probe: link}.judge(t)
		assert.Equal(t, want, find(d.Findings, finding.WrongDevice).Severity, devices)
	}
}

// Every scene must also keep the promises that hold for any diagnosis.
func TestEveryDiagnosisIsWellFormedAndSurvivesSaving(t *testing.T) {
	for _, pair := range allPairs() {
		facts := pair.fires.facts(t)
		d := diagnose.Judge(facts)
		assert.NotContains(t, d.Verdict, ". ", "the verdict is one sentence")
		if len(d.Findings) > 0 {
			sentence, _, _ := strings.Cut(d.Findings[0].Summary, ". ")
			assert.NotContains(t, d.Verdict, strings.TrimSuffix(sentence, "."), "the verdict does not repeat the first finding")
		}
		assert.NotRegexp(t, `%!|NaN|\+Inf`, fmt.Sprint(d.Verdict, d.Findings, d.Observed, d.Unchecked))
		var ids []finding.ID
		for _, f := range d.Findings {
			assert.NotContains(t, ids, f.ID)
			ids = append(ids, f.ID)
			assert.NotEmpty(t, f.Evidence, f.ID)
			assert.True(t, f.Fix != "" || f.ID == finding.TunedEnvActive || f.ID == finding.MultipathActive, f.ID)
			assert.NotRegexp(t, `kv_buffer_device\W+cpu`, f.Fix+strings.Join(f.Commands, " "))
		}
		data, err := result.Encode(diagnose.Diagnosis{Header: d.Header, Facts: facts})
		require.NoError(t, err)
		saved, err := result.Decode[diagnose.Diagnosis](string(data))
		require.NoError(t, err)
		assert.Equal(t, d, diagnose.Judge(saved.Facts))
	}
}

// However faults combine, folding loses no error and lists no id twice.
func TestFaultsInCombination(t *testing.T) {
	var all []*diagnose.Facts
	for _, pair := range allPairs() {
		all = append(all, pair.fires.facts(t))
	}
	rapid.Check(t, func(t *rapid.T) {
		var mixed diagnose.Facts
		for _, index := range rapid.SliceOfN(rapid.IntRange(0, len(all)-1), 2, 6).Draw(t, "scenes") {
			facts := all[index]
			for _, role := range unit.Roles() {
				side, more := mixed.Workers.Of(role), facts.Workers.Of(role)
				side.Configs, side.Logs = append(side.Configs, more.Configs...), append(side.Logs, more.Logs...)
				side.Metrics, side.Processes = append(side.Metrics, more.Metrics...), append(side.Processes, more.Processes...)
			}
			mixed.Link, mixed.Tuned = cmp.Or(mixed.Link, facts.Link), cmp.Or(mixed.Tuned, facts.Tuned)
			mixed.LinkRate, mixed.FlowRate = cmp.Or(mixed.LinkRate, facts.LinkRate), cmp.Or(mixed.FlowRate, facts.FlowRate)
		}
		d := diagnose.Judge(&mixed)
		assert.Equal(t, d, diagnose.Judge(&mixed))
		for _, f := range d.Findings[:len(faults(d))] {
			assert.NotEqual(t, note, f.Severity, "notes come last")
		}
		var ids []finding.ID
		for _, cause := range d.Findings {
			for _, f := range append([]finding.Finding{cause}, cause.Symptoms...) {
				assert.NotContains(t, ids, f.ID)
				assert.GreaterOrEqual(t, f.Severity.Rank(), cause.Severity.Rank())
				ids = append(ids, f.ID)
			}
		}
	})
}

func TestEveryFindingIsExplainedAndTried(t *testing.T) {
	files, err := filepath.Glob("../finding/*.go")
	require.NoError(t, err)
	var declared, explained []finding.ID
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, match := range regexp.MustCompile(`ID = "(.+)"`).FindAllStringSubmatch(string(source), -1) {
			declared = append(declared, finding.ID(match[1]))
		}
	}
	// These have their fixtures with the link rules, the tuner, the plan and the fleet.
	triedElsewhere := func(e diagnose.Explanation) bool {
		return e.ID == finding.MTUMismatch || e.ID == finding.RDMAPresent || e.Group == "Tuning" || e.Group == "Planning" || e.Group == "Fleets"
	}
	for _, e := range diagnose.Explanations() {
		explained = append(explained, e.ID)
		assert.Regexp(t, `^An? (error|warning|note)\b`, e.Raised, e.ID)
		assert.Regexp(t, `^[A-Z].*\.$`, e.Fix, e.ID)
		tried := slices.ContainsFunc(allPairs(), func(pair rulePair) bool { return pair.id == e.ID })
		assert.True(t, tried || triedElsewhere(e), "%s has no fixture", e.ID)
	}
	assert.ElementsMatch(t, declared, explained)
}

const findingsPage = "../../docs/findings.md"

func TestTheFindingsPageIsCurrent(t *testing.T) {
	var index, sections strings.Builder
	group := ""
	for _, e := range diagnose.Explanations() {
		fmt.Fprintf(&index, "| [`%s`](#%[1]s) | %s |\n", e.ID, e.Title)
		if e.Group != group {
			group = e.Group
			fmt.Fprintf(&sections, "\n## %s\n", group)
		}
		fmt.Fprintf(&sections, "\n### %s\n\n%s\n\n**Raised:** %s\n\n**Fix:** %s\n", e.ID, e.Meaning, e.Raised, e.Fix)
	}
	want := "<!-- Generated from internal/diagnose/explanations.txt by: go test ./internal/diagnose -update -->\n# Findings\n\n" +
		"`probe`, `tune`, `diagnose`, `plan` and `fleet` report what they find under these ids, which never change. " +
		"`kvtune explain ID` prints the same text.\nAn error makes the command exit with 3. " +
		"[Diagnose a running deployment](diagnose.md) says how to gather the evidence.\n\n| Id | Meaning |\n|---|---|\n" + index.String() + sections.String()
	if *update {
		require.NoError(t, os.WriteFile(findingsPage, []byte(want), 0o644))
	}
	page, err := os.ReadFile(findingsPage)
	require.NoError(t, err)
	assert.Equal(t, want, string(page), "run: go test ./internal/diagnose -update")
}

const schema1 = "../../testdata/schema1/diagnosis.json"

func TestADiagnosisOfSchema1OpensWhole(t *testing.T) {
	saved := testenv.OpenWhole(t, schema1, result.Decode[diagnose.Diagnosis])
	assert.Subset(t, faults(diagnose.Judge(saved.Facts)), faults(*saved))
}

// A saved diagnosis comes from someone else, and may have been edited.
func FuzzJudge(f *testing.F) {
	text, err := os.ReadFile(schema1)
	require.NoError(f, err)
	f.Add(string(text))
	f.Add(`{"schema":1,"facts":{"link":{},"tuned":{},"workload":{},"workers":{"decode":{"metrics":[{"transfers":{}}],"processes":[{"sockets":[{}]}],` +
		`"logs":[{"events":[{"kind":"lanes"},{"kind":"missing-device"},{"kind":"emulation"},{"kind":"connect-failed"}],"loads":[{}]}]}}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if saved, err := result.Decode[diagnose.Diagnosis](text); err == nil && saved.Facts != nil {
			assert.NotEmpty(t, diagnose.Judge(saved.Facts).Verdict)
		}
	})
}

func TestSGLangIsNotAssumedToUseUCX(t *testing.T) {
	waiting := sglangDecode(1, 15, 0.01)
	unknown := scene{env: defaults, log: waiting}.judge(t)
	assert.Contains(t, unknown.Verdict, "if SGLang runs NIXL")
	assert.Contains(t, fmt.Sprint(unknown.Unchecked), "Mooncake")

	known := scene{env: defaults, log: waiting + "server_args=ServerArgs(disaggregation_mode='decode', disaggregation_transfer_backend='nixl')"}.judge(t)
	assert.Equal(t, []finding.ID{finding.SmallSegments}, faults(known))
	assert.NotContains(t, fmt.Sprint(known.Verdict, known.Unchecked), "Mooncake")
}

func TestFlagsOutOfSightAreNotTakenForMooncake(t *testing.T) {
	const launch = "python -m sglang.launch_server --model-path $MODEL \\\n --disaggregation-mode decode"
	for rest, mooncake := range map[string]bool{"\necho done $X": true, " \\\n $MORE": false, ` "$@"`: false, " --config d.yaml": false} {
		d := scene{decodeEnv: tunedEnv + launch + rest}.judge(t)
		assert.Equal(t, mooncake, find(d.Findings, finding.BackendNotUCX) != nil, rest)
	}
}
