package alerts

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

const isSlow, isFailing, isIdle = "KVTransferSlow", "KVTransfersFailing", "KVNotTransferred"

// tuned has 8 Gbit/s, or a gigabyte a second, as the slower of its rates with the env alone.
func tuned(name profiles.Engine, ranks int) *result.Result {
	return &result.Result{
		Engine: name, Basis: unit.NIXLGPU, Rate: 20, AgedRate: 8, Recommended: &result.Rates{Rate: 40, AgedRate: 30},
		Transfer: profiles.Transfer{Ranks: ranks},
	}
}

// A page is a worker's series, as the engine names them, with their values a minute apart in promtool's notation.
type page map[string]string

func rising(perMinute float64) string { return fmt.Sprintf("0+%fx40", perMinute) }

func (p page) with(name, values string) page {
	p = maps.Clone(p)
	p[name] = values
	return p
}

// vllm is a worker that answers so many requests a minute, and counts no transfer.
func vllm(requests, tokensEach float64) page {
	return page{
		`vllm:request_success_total{finished_reason="length"}`:       rising(requests),
		`vllm:request_success_total{finished_reason="stop"}`:         rising(0),
		"vllm:generation_tokens_total":                               rising(requests * tokensEach),
		"vllm:nixl_num_failed_transfers_total":                       rising(0),
		`vllm:prompt_tokens_by_source_total{source="local_compute"}`: rising(requests),
		received: rising(0),
	}.moving(0, 0, 0)
}

const received = `vllm:prompt_tokens_by_source_total{source="external_kv_transfer"}`

func (p page) moving(transfers, gigabytesEach, secondsEach float64) page {
	return p.with("vllm:nixl_xfer_time_seconds_count", rising(transfers)).
		with("vllm:nixl_xfer_time_seconds_sum", rising(transfers*secondsEach)).
		with("vllm:nixl_bytes_transferred_sum", rising(transfers*gigabytesEach*1e9))
}

func sglang(role string, requests float64) page {
	return page{`sglang:num_running_reqs{engine_type="` + role + `",tp_rank="0"}`: rising(0), "sglang:num_requests_total": rising(requests)}
}

type object = map[string]any

// input spells the series of pods p and d. The prefix ends in separator.
func input(prefill, decode page, separator string) (series []object) {
	for pod, p := range map[string]page{"p": prefill, "d": decode} {
		for name, values := range p {
			name, labels, _ := strings.Cut(strings.TrimSuffix(strings.Replace(name, ":", separator, 1), "}"), "{")
			series = append(series, object{"values": values,
				"series": fmt.Sprintf(`%s{namespace="llm",job=%q,pod=%[2]q,instance="%[2]s:8000",model_name="m",%s}`, name, pod, labels)})
		}
	}
	return series
}

// promtool checks the rules, and runs one of its unit tests on them.
func promtool(t *testing.T, file File, test object) {
	t.Helper()
	dir := t.TempDir()
	tests, err := json.Marshal(object{"rule_files": []string{"rules.yaml"}, "tests": []object{test}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), []byte(file.Text), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "tests.yaml"), tests, 0o600))
	for _, args := range [][]string{{"check", "rules", "rules.yaml"}, {"test", "rules", "tests.yaml"}} {
		cmd := exec.CommandContext(t.Context(), testenv.Program(t, "promtool"), args...)
		cmd.Dir = dir
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
}

func TestWhatFires(t *testing.T) {
	const failed, deferred = "vllm:nixl_num_failed_transfers_total", `vllm:num_requests_waiting_by_reason{reason="deferred"}`
	const sent, lost = "sglang:kv_transfer_latency_ms_count", `sglang:num_transfer_failed_reqs_total{tp_rank="0"}`
	const unmet = `sglang:num_bootstrap_failed_reqs_total{tp_rank="0"}`
	pull, push, sgl := tuned(profiles.VLLM, 1), tuned(profiles.VLLMPush, 1), tuned(profiles.SGLang, 1)
	prefill, decode := vllm(6, 1), vllm(6, 200)
	fed, inBursts := decode.with(received, rising(6000)), strings.Repeat("6 0 0 0 ", 10)
	sender, receiver := sglang("prefill", 6).with(sent, rising(6)), sglang("decode", 6)
	for name, c := range map[string]struct {
		tuned           *result.Result
		prefill, decode page
		alert, pod      string
	}{
		"idle":                          {pull, vllm(0, 0), vllm(0, 0), "", ""},
		"at the aged rate":              {pull, prefill, decode.moving(6, 1, 1), "", ""},
		"at a third of it":              {pull, prefill, decode.moving(6, 1, 3.2), isSlow, "d"},
		"slow, one at a time":           {pull, prefill, decode.moving(6, 1, 4).with(deferred, strings.Repeat("1 0 ", 20)), isSlow, "d"},
		"queued on a full, fast link":   {pull, prefill, decode.moving(60, 1, 16), "", ""},
		"queued on a full, slow link":   {pull, prefill, decode.moving(15, 1, 64).with(deferred, "16+0x40"), isSlow, "d"},
		"in bursts on a fast link":      {pull, prefill, decode.moving(6, 1, 6).with(deferred, inBursts), "", ""},
		"eight ranks at the aged rate":  {tuned(profiles.VLLM, 8), prefill, decode.moving(48, 0.125, 1), "", ""},
		"eight slow ranks":              {tuned(profiles.VLLM, 8), prefill, decode.moving(48, 0.125, 4), isSlow, "d"},
		"too short to time":             {pull, prefill, decode.moving(6, 0.002, 0.04), "", ""},
		"too few to time":               {tuned(profiles.VLLM, 8), prefill, decode.moving(4, 0.125, 4), "", ""},
		"failing":                       {pull, prefill, decode.moving(5, 1, 1).with(failed, rising(1)), isFailing, "d"},
		"failed once":                   {pull, prefill, decode.moving(6, 1, 1).with(failed, "0+0x15 50+0x25"), "", ""},
		"decode computes its prompts":   {pull, prefill, decode, isIdle, "d"},
		"only health checks":            {pull, prefill, vllm(0.5, 200), "", ""},
		"a server that is on its own":   {pull, nil, page{"vllm:request_success_total": rising(6), "vllm:generation_tokens_total": rising(600)}, "", ""},
		"push":                          {push, prefill.moving(6, 1, 1), fed, "", ""},
		"push, with the older counter":  {push, prefill.moving(6, 1, 1), decode.with("vllm:external_prefix_cache_hits_total", rising(6000)), "", ""},
		"push, slow":                    {push, prefill.moving(6, 1, 4), fed, isSlow, "p"},
		"push, failing":                 {push, prefill.moving(5, 1, 1).with(failed, rising(1)), fed, isFailing, "p"},
		"push, nothing arrives":         {push, prefill, decode, isIdle, "d"},
		"sglang":                        {sgl, sender, receiver, "", ""},
		"sglang, idle":                  {sgl, sglang("prefill", 0), sglang("decode", 0), "", ""},
		"sglang, failing":               {sgl, sender, receiver.with(lost, rising(1)).with(unmet, rising(0)), isFailing, "d"},
		"sglang, no request ever ends":  {sgl, page{unmet: rising(1)}, nil, isFailing, "p"},
		"sglang, a few clients give up": {sgl, sender, sglang("decode", 600).with(lost, rising(1)), "", ""},
		"sglang, transfers stopped":     {sgl, sender.with(sent, "90+0x40"), receiver, isIdle, ""},
		"sglang, never a transfer":      {sgl, sglang("prefill", 0), receiver, isIdle, ""},
		"sglang, prefill not scraped":   {sgl, nil, receiver, "", ""},
		"sglang, a unified server":      {sgl, sglang("prefill", 0), sglang("unified", 6), "", ""},
		"sglang, with only gauges":      {sgl, sglang("prefill", 6).with("sglang:kv_transfer_latency_ms", "80+0x40"), receiver, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file, err := For(c.tuned, "kv.json")
			require.NoError(t, err)
			var firing []object
			if c.alert != "" {
				firing = []object{{"labels": strings.Replace(fmt.Sprintf("{alertname=%q,pod=%q}", c.alert, c.pod), `,pod=""`, "", 1), "value": 1}}
			}
			for _, separator := range []string{":", "_"} {
				promtool(t, file, object{"interval": "1m", "input_series": input(c.prefill, c.decode, separator), "promql_expr_test": []object{{
					"expr": `max by (alertname, pod) (max_over_time(ALERTS{alertstate="firing"}[1h]))`, "eval_time": "39m", "exp_samples": firing,
				}}})
			}
		})
	}
}

func TestAnAlertSaysWhatItSawAndKeepsTextAsText(t *testing.T) {
	r := tuned(profiles.VLLM, 1)
	r.Basis = "{{{ $value }}\n- alert: \"x\" #"
	file, err := For(r, "my {{ .kv }}.json")
	require.NoError(t, err)
	promtool(t, file, object{"interval": "1m", "input_series": input(nil, vllm(6, 200).moving(6, 1, 4), ":"), "alert_rule_test": []object{{
		"alertname": isSlow, "eval_time": "30m", "exp_alerts": []object{{
			"exp_labels": object{"severity": "warning", "namespace": "llm", "pod": "d", "instance": "d:8000", "model_name": "m"},
			"exp_annotations": object{
				"summary": "KV transfers on d are well below the tuned rate.",
				"description": `In the last 10 minutes its KV moved at an estimated 2.8 Gbit/s, against 8.00 Gbit/s when tuned (an estimate). ` +
					"The tuned env may be missing, the link may be slower or shared with other workers, or requests may come in bursts. " +
					"Next: kvtune diagnose --kube --namespace llm --from 'my {{ .kv }}.json'",
			},
		}},
	}}})
}

func TestNoRateAlertWithoutGrounds(t *testing.T) {
	for why, change := range map[string]func(*result.Result){
		"prefill compute": func(r *result.Result) { r.Engine = profiles.SGLang },
		"loopback":        func(r *result.Result) { r.Loopback = true },
		"an estimate":     func(r *result.Result) { r.Basis = unit.Modelled },
		"no rate":         func(r *result.Result) { r.Rate = 0 },
	} {
		r := tuned(profiles.VLLM, 1)
		change(r)
		file, err := For(r, "kv.json")
		require.NoError(t, err)
		assert.Equal(t, []string{isFailing, isIdle}, file.Alerts)
		assert.Contains(t, strings.Join(file.Warnings, "\n"), why)
	}
}

func TestAnEngineWithoutMetricsIsRefused(t *testing.T) {
	for _, name := range []profiles.Engine{"lmcache", "trtllm", "", "other"} {
		_, err := For(tuned(name, 1), "kv.json")
		assert.Error(t, err, name)
	}
}
