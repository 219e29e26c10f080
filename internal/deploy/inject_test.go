package deploy

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

// resaved is a fixture as someone else might keep it.
func resaved(t *rapid.T, text string) string {
	var lines []string
	for line := range strings.Lines(text) {
		// A line that starts a document or a top-level key is inside no scalar.
		if line[0] != ' ' && rapid.IntRange(0, 3).Draw(t, "comment") == 0 {
			lines = append(lines, "# "+rapid.SampledFrom([]string{"env:", "日本語", "- UCX_TLS=x", "'"}).Draw(t, "text")+"\n")
		}
		lines = append(lines, line)
	}
	text = strings.Join(lines, "")
	if rapid.Bool().Draw(t, "no final newline") {
		text = strings.TrimSuffix(text, "\n")
	}
	text = strings.ReplaceAll(text, "\n", rapid.SampledFrom([]string{"\n", "\r\n", "\r"}).Draw(t, "line break"))
	_, form := textfile.Open([]byte(rapid.SampledFrom([]string{"", "\ufeff", "\xff\xfe", "\xfe\xff"}).Draw(t, "mark")))
	return string(form.Bytes(text))
}

func someEnv(t *rapid.T) ucxenv.Pair {
	values := rapid.OneOf(rapid.SampledFrom([]string{"n", "010", "a,b", "^tcp", `{"a": "b"}`, ""}), rapid.StringMatching(`[ -#%-z|~é]{1,12}`))
	set := rapid.MapOf(rapid.SampledFrom([]string{"UCX_A", "UCX_B", "UCX_C"}), values)
	return ucxenv.Both(set.Draw(t, "both")).With(ucxenv.Pair{Prefill: set.Draw(t, "prefill"), Decode: set.Draw(t, "decode")})
}

func isSubsequence(part, whole string) bool {
	for i := range len(whole) {
		if part != "" && part[0] == whole[i] {
			part = part[1:]
		}
	}
	return part == ""
}

// Each edit only adds bytes to the user's file, and taking it all back gives that file again.
func TestNoOtherByteChanges(t *testing.T) {
	texts, folder := fixtures(t), t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom(slices.Sorted(maps.Keys(texts))).Draw(t, "fixture")
		before := resaved(t, texts[name])
		path := save(t, folder, name, before)
		own := envOf(t, path)
		for range 2 {
			env := someEnv(t)
			inject(t, request(env, Rolling), path)
			after := load(t, path)
			require.Equal(t, own.With(env), envOf(t, path).With(ucxenv.Pair{}), after)
			require.True(t, isSubsequence(before, after), after)
			if text, _ := textfile.Open([]byte(after)); strings.Contains(text, "\r") {
				require.Equal(t, strings.Count(text, "\n"), strings.Count(text, "\r\n"), "mixed line ends")
			}
		}
		inject(t, request(ucxenv.Pair{}, Rolling), path)
		require.Equal(t, before, load(t, path))
	})
}

func deployment(name, container string) string {
	return fmt.Sprintf("kind: Deployment\napiVersion: apps/v1\nmetadata: {name: %s}\nspec:\n  template:\n    spec:\n      containers:\n"+
		"      - name: modelserver\n        %s\n", name, strings.ReplaceAll(container, "\n", "\n        "))
}

func TestValuesAreUpdatedWhereTheyStand(t *testing.T) {
	graph := "kind: DynamoGraphDeployment\nspec:\n  services:\n    decode:\n      envs: [{name: UCX_A, value: OLD}]\n" +
		"      extraPodSpec: {mainContainer: {env: [{name: UCX_A, value: 'OLD'}]}}\n"
	for name, text := range map[string]string{
		"list.yml":    "env: [A, 'UCX_A=OLD' , B=1] # c\n" + service("- SERVE"),
		"map.yml":     "env:\n  UCX_A:   OLD   # c\n" + service("- SERVE"),
		"twice.yaml":  deployment("decode", "env:\n- value: \"OLD\"\n  name: UCX_A\n- {name: UCX_A, value: OLD}"),
		"script.yaml": deployment("decode", "command: [bash, -lc, \"export UCX_A='OLD'; exec vllm serve\"]"),
		"graph.yaml":  graph,
		"decode.env":  "UCX_A=OLD # c\r\nB=two words\r\nexport UCX_A=\"OLD\"",
	} {
		path := save(t, t.TempDir(), name, text)
		inject(t, request(ucxenv.Both(ucxenv.Set{"UCX_A": "new"}), Rolling), path)
		rest := slices.DeleteFunc(slices.Collect(strings.Lines(load(t, path))), markLine.MatchString)
		assert.Equal(t, strings.ReplaceAll(text, "OLD", "new"), strings.Join(rest, ""), name)
		inject(t, request(ucxenv.Pair{}, Rolling), path)
		assert.Equal(t, text, load(t, path), name)
	}
}

func TestEnvFiles(t *testing.T) {
	for before, after := range map[string]string{
		"":             "# kvtune manages for decode: ucx_a\nUCX_A='a b'\n",
		"B=1\r\nC=2":   "B=1\r\nC=2\r\n# kvtune manages for decode: ucx_a\r\nUCX_A='a b'",
		"export B=1\n": "export B=1\n# kvtune manages for decode: ucx_a\nexport UCX_A='a b'\n",
		"# caf\xe9\n":  "# caf\xe9\n# kvtune manages for decode: ucx_a\nUCX_A='a b'\n",
	} {
		path := save(t, t.TempDir(), "Decode.ENV", before)
		inject(t, request(ucxenv.Pair{Decode: ucxenv.Set{"UCX_A": "a b"}}, Rolling), path)
		assert.Equal(t, after, load(t, path))
		inject(t, request(ucxenv.Pair{}, Rolling), path)
		assert.Equal(t, before, load(t, path))
	}
}

func TestRefusalsNameTheLineAndAWayForward(t *testing.T) {
	const patch = "kind: Kustomization\npatches:\n- patch: |\n    - {op: add, path: /x/env/-, value: {name: UCX_TCP_TX_SEG_SIZE, value: 1m}}\n- patch: |\n    "
	for want, text := range map[string]string{
		"f:1: this value under environment is shared":      "x: &x {environment: [A=1]}\nservices:\n  prefill: {<<: *x}\n",
		"f:9: UCX_TCP_PUT_ENABLE takes its value from":     deployment("decode", "env: [{name: UCX_TCP_PUT_ENABLE, valueFrom: {secretKeyRef: {}}}]"),
		"f:9: this is a template":                          deployment("decode", "env: {{ .Values.env }}"),
		"f:4: the command sets or unsets UCX_TCP_TX":       service("- unset UCX_TCP_TX_SEG_SIZE\n- SERVE"),
		"f:4: the command sets or unsets UCX_TCP_RX":       service("- sh -c 'UCX_TCP_RX_SEG_SIZE=1m SERVE'"),
		"f:4: the server starts through docker":            service("- docker run image SERVE"),
		"f:4: a shell cannot read the script":              service("- SERVE \"open"),
		"f:4: a JSON patch sets UCX_TCP_TX_SEG_SIZE":       patch + strings.ReplaceAll(deployment("decode", "image: x"), "\n", "\n    "),
		"f:2: UCX_TCP_PUT_ENABLE cannot be set for one":    "type: service\ngroups: [{name: decode}]\n",
		"with entrypoint, dstack runs no shell":            "entrypoint: /start\n" + service("- SERVE"),
		"f:1: UCX_TCP_RX_SEG_SIZE is settled only at run":  "env: [UCX_TCP_RX_SEG_SIZE]\n" + service("- SERVE"),
		"f:8: llm uses NIXL, but nothing shows whether it": deployment("llm", `args: [--kv-transfer-config, '{"kv_connector":"NixlConnector"}']`),
		"f:1: f shares its env with another worker":        "UCX_TLS=tcp\n",
		"f:1: the file is JSON":                            `{"services": {"decode": {"image": "x"}}}`,
		"found no prefill or decode worker; looked for":    strings.ReplaceAll(deployment("decode", "image: x"), "modelserver", "routing-proxy"),
		"outside the preset's folder":                      "type: preset\nprompt: {path: ../x}\n",
	} {
		_, err := Inject([]string{save(t, t.TempDir(), "f", text)}, request(tuned, Rolling))
		assert.ErrorContains(t, err, want)
		assert.NotEmpty(t, finding.Hint(err), want)
	}
}

func TestWriteKeepsModeAndLink(t *testing.T) {
	folder := t.TempDir()
	target, link := save(t, folder, "real.yml", service("- SERVE")), filepath.Join(folder, "link.yml")
	require.NoError(t, os.Chmod(target, 0o640))
	require.NoError(t, os.Symlink("real.yml", link))
	inject(t, request(tuned, Together), link, target, folder)
	assert.Equal(t, tuned, envOf(t, target))
	info, err := os.Lstat(target)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o640), info.Mode())
	_, err = os.Readlink(link)
	assert.NoError(t, err)
}

func TestNothingIsWrittenIfAFileChangedMeanwhile(t *testing.T) {
	folder, text := t.TempDir(), service("- SERVE")
	first, second := save(t, folder, "a.yml", text), save(t, folder, "b.yml", text)
	plan, err := Inject([]string{first, second}, request(tuned, Rolling))
	require.NoError(t, err)
	save(t, folder, "b.yml", text+"# mine\n")
	assert.ErrorContains(t, plan.Write(), "changed while")
	assert.Equal(t, text, load(t, first))
}

// FuzzInject holds every edit that is not refused to a second run that changes nothing.
func FuzzInject(f *testing.F) {
	for _, text := range fixtures(f) {
		f.Add(text, false)
	}
	f.Add(service("- |\n  export UCX_TCP_TX_SEG_SIZE=8k; a &\n  UCX_TCP_PUT_ENABLE=y SERVE"), false)
	f.Add("type: preset\nprompt: >\n  a\n", false)
	f.Add("export A=1 UCX_TCP_TX_SEG_SIZE='8k' # c\r\n", true)
	f.Fuzz(func(t *testing.T, text string, isEnv bool) {
		if strings.Contains(text, "path") || strings.Contains(text, "env_file") {
			return // these name other files
		}
		path := save(t, t.TempDir(), map[bool]string{false: "f.yml", true: "decode.env"}[isEnv], text)
		for _, r := range []Request{request(tuned, Rolling), request(ucxenv.Pair{}, Together)} {
			plan, err := Inject([]string{path}, r)
			if err != nil {
				return
			}
			require.NoError(t, os.WriteFile(path, plan.Changes[0].source.form.Bytes(plan.Changes[0].after), 0o644))
			if again, err := Inject([]string{path}, r); r.Rollout == Rolling || err == nil {
				require.NoError(t, err)
				require.Empty(t, again.Changes[0].Diff())
			}
		}
	})
}

func TestAFileThatTheEditWouldTakePastTheLimitIsToldSo(t *testing.T) {
	text := service("- SERVE")
	path := save(t, t.TempDir(), "s.yml", text+"#"+strings.Repeat("x", int(yamldoc.MaxSize)-len(text)-10))
	_, err := Inject([]string{path}, request(tuned, Rolling))
	assert.ErrorIs(t, err, yamldoc.ErrTooLarge)
}
