package redact

import (
	"net/url"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSecretsGoByTheirForm(t *testing.T) {
	const secret = "s3cr3tvalue0123"
	for _, text := range []string{
		"HF_TOKEN=%", "api_key='%'", `"password": "%"`, `\"api_key\":\"%\"`, "--api-key %", "Authorization: Bearer %", "AWS_SECRET_ACCESS_KEY=%",
		"https://me:%@host/metrics", "http://host/metrics?sig=%", "failed for hf_%", "api_key=['%']",
		"http://me:a@%@host", "redis://:a/%@host:1", "ETCD_PWD=%", "['--hf-token', '%']", `["--api-key","%"]`, "Name=a;AccountKey=%;b",
	} {
		assert.NotContains(t, new(Redactor).Text(strings.Replace(text, "%", secret, 1)), secret, text)
	}
}

func TestSecretNames(t *testing.T) {
	for name, secret := range map[string]bool{"NIXL_ETCD_PWD": true, "HF_TOKEN": true, "PWD": false, "OLDPWD": false, "TOKENIZERS_PARALLELISM": false} {
		assert.Equal(t, secret, IsSecretName(name), name)
	}
}

func TestOrdinaryTextStays(t *testing.T) {
	for _, text := range []string{
		"#running-req: 1, #token: 4153600, token usage: 0.01, #new-token: 1000000, gen throughput (token/s): 96.00",
		"Add cuda_copy for basic GPU support", "UCX_IB_PKEY=0x8001", "Not pairing remote 2304-token blocks",
	} {
		assert.Equal(t, text, new(Redactor).Text(text))
	}
}

func TestALearntSecretGoesWhereverItIs(t *testing.T) {
	var r Redactor
	r.Learn("opensesame")
	r.Learn("opensesame-again")
	r.Learn("1")
	assert.Equal(t, "1 [redacted]/[redacted]", r.Text("1 opensesame/opensesame-again"))
	assert.NotContains(t, r.Text(strings.Repeat("x", longestQuote-5)+"opensesame"), "opens")
}

func TestURL(t *testing.T) {
	for given, want := range map[string]string{
		"https://me:pw@host:8000/metrics?token=x#y": "https://host:8000/metrics",
		"http://host/t/abcdef/metrics":              "http://host/...",
	} {
		address, err := url.Parse(given)
		require.NoError(t, err)
		assert.Equal(t, want, URL(address))
	}
}

func FuzzText(f *testing.F) {
	f.Add("\x1b]0;title\a\x9b2J\xff\u202e token=abcdefgh")
	f.Fuzz(func(t *testing.T, text string) {
		out := new(Redactor).Text(text)
		assert.True(t, utf8.ValidString(out) && !strings.ContainsFunc(out, unicode.IsControl) && len(out) <= longestQuote+3, "%q", out)
	})
}
