package worker

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

func parse(t *testing.T, text string) Worker {
	workers, _, err := Read("f", []byte(text), unit.Prefill, new(redact.Redactor))
	require.NoError(t, err)
	require.Len(t, workers, 1)
	return workers[0]
}

func TestOnlyWhatRulesReadIsKept(t *testing.T) {
	w := parse(t, "HF_TOKEN=opensesame\nHOME=/root\nUCX_LOG_FILE=/logs/opensesame\nNIXL_ETCD_PASSWORD=hunter2\nUCX_IB_PKEY=0x1\n"+
		"NIXL_ETCD_ENDPOINTS=http://me:hunter3@etcd\n")
	assert.Equal(t, []string{"NIXL_ETCD_ENDPOINTS", "NIXL_ETCD_PASSWORD", "UCX_IB_PKEY", "UCX_LOG_FILE"}, w.Names())
	assert.NotRegexp(t, "opensesame|hunter", fmt.Sprint(w))
	assert.Equal(t, "f:5: UCX_IB_PKEY=0x1", w.Quote("UCX_IB_PKEY").String())
}

func TestOptionsInEveryForm(t *testing.T) {
	for _, c := range []struct {
		text   string
		option engine.Option
		want   string
	}{
		{`--kv-transfer-config '{"kv_connector": "NixlConnector","kv_buffer_device":"cpu"}'`, engine.BufferDevice, "cpu"},
		{`--kv-transfer-config "{\"kv_buffer_device\":\"cpu\"}"`, engine.BufferDevice, "cpu"},
		{`--kv-transfer-config.kv_buffer_device cpu`, engine.BufferDevice, "cpu"},
		{`KVTransferConfig(kv_connector='NixlConnector', kv_buffer_device='cuda', kv_role=None)`, engine.BufferDevice, "cuda"},
		{`{"kv_connector":"MultiConnector","connectors":[{"kv_connector":"NixlConnector"},{"kv_connector":"LMCacheConnectorV1"}]}`, engine.Connector, "nixlconnector"},
		{`"kv_connector_extra_config":{"backends":["LIBFABRIC"]}`, engine.Plugins, "libfabric"},
		{`--trust-remote-code --tp-size 4`, engine.TP, "4"},
		{`-tp=2`, engine.TP, "2"},
		{"--page-size \\\n  64", engine.PageSize, "64"},
		{`['--page-size', '32']`, engine.PageSize, "32"},
		{`schedule_policy='fcfs', --decode-policy cache_aware`, engine.Policy, ""},
		{"# --page-size 1\n", engine.PageSize, ""},
		{`--page-size $PAGE`, engine.PageSize, ""},
	} {
		var w Worker
		w.ReadText(c.text, 1, new(redact.Redactor))
		assert.Equal(t, c.want, w.Option(c.option), c.text)
	}
}

func TestALaunchScriptGivesVariablesAndOptions(t *testing.T) {
	w := parse(t, "#!/bin/bash\r\nexport UCX_TLS=tcp\r\npython -m sglang.launch_server \\\r\n  --disaggregation-mode prefill \\\r\n  --page-size 1\r\n")
	assert.True(t, w.Unset(ucxenv.TXSegSize))
	assert.Equal(t, "f:5: page_size=1", w.QuoteOption(engine.PageSize).String())
	assert.Equal(t, ucxenv.Prefill, w.Role())
}

func TestVariablesAnywhereInALaunchScript(t *testing.T) {
	const server = " vllm serve m --kv-transfer-config '{}'\n"
	for _, text := range []string{
		"UCX_TLS=tcp,cuda_copy" + server,
		"export A=1\nexec env B=2 UCX_TLS=tcp,cuda_copy" + server,
		"export UCX_TLS=tcp\ncd /app && UCX_TLS='tcp,cuda_copy'" + server,
		"docker run --gpus all \\\n -e UCX_TLS=tcp,cuda_copy \\\n image" + server,
		`docker run -e "UCX_TLS=tcp,cuda_copy" vllm/vllm-openai --kv-transfer-config '{}'`,
		"docker run --env=UCX_TLS=tcp,cuda_copy image" + server,
		"source .venv/bin/activate\nexport UCX_TLS=tcp,cuda_copy\necho not UCX_TLS=tcp\n# UCX_TLS=tcp\n# source x\n" + server,
		"export UCX_TLS=tcp,cuda_copy UCX_TCP_TX_SEG_SIZE=1m\nunset UCX_TCP_TX_SEG_SIZE\n" + server,
	} {
		w := parse(t, text)
		value, _ := w.Value(ucxenv.TLS)
		assert.Equal(t, "tcp,cuda_copy", value, text)
		assert.True(t, w.Unset(ucxenv.TXSegSize), text)
	}
}

func TestWhatASourcedFileSetsIsUnknown(t *testing.T) {
	for _, line := range []string{"source ./ucx.env", "  . /etc/ucx.sh", "[ -f x ] && source x", "docker run --env-file ucx.env image \\"} {
		w := parse(t, "export A=1\n"+line+"\nvllm serve m\n")
		assert.False(t, w.Unset(ucxenv.TXSegSize), line)
	}
}

func TestACommandCopiedFromAPage(t *testing.T) {
	w := parse(t, "vllm\u00a0serve m\u00a0-tp\u00a02")
	assert.Equal(t, "2", w.Option(engine.TP))
}

func TestAnErrorDoesNotQuoteTheFile(t *testing.T) {
	_, _, err := Read("f", []byte("login me opensesame\n"), unit.Prefill, new(redact.Redactor))
	assert.EqualError(t, err, "f:1: this is not a NAME=value line")
}

func TestWhatIsUnknownIsNotUnset(t *testing.T) {
	for name, text := range map[string]string{
		"a command alone":        "vllm serve m --tensor-parallel-size 2",
		"a copy of cmdline":      "vllm\x00serve\x00m\x00--tensor-parallel-size\x002\x00",
		"an overwritten environ": "ineCore\x00\x00\x00A=1\x00B=2\x00C=3\x00",
		"a reference":            "UCX_TCP_TX_SEG_SIZE=${SEG}",
	} {
		w := parse(t, text)
		_, known := w.Value(ucxenv.TXSegSize)
		assert.False(t, known || w.Unset(ucxenv.TXSegSize), name)
	}
	whole := parse(t, "A=1\x00B=two words\x00")
	assert.True(t, whole.Unset(ucxenv.TXSegSize))
	_, _, err := Read("f", []byte("\x00\x00\x00\x00"), unit.Prefill, new(redact.Redactor))
	assert.ErrorContains(t, err, "wrote its title")
}

func FuzzParse(f *testing.F) {
	f.Add("export UCX_TLS=tcp HF_TOKEN='abc'\nvllm serve m --api-key k --kv-transfer-config '{\"kv_role\":\"kv_both\"}'")
	f.Add("A=1\x00\x00")
	f.Fuzz(func(t *testing.T, text string) {
		w, _, _ := Read("f", []byte(text), unit.Prefill, new(redact.Redactor))
		assert.NotContains(t, fmt.Sprint(w), "\x1b")
	})
}
