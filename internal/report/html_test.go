package report

import (
	"crypto/sha256"
	"encoding/base64"
	"html"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/ucxenv"
)

func pageOf(t *testing.T, r *result.Result) string {
	page, err := HTML(r, func(p *Printer, r *result.Result) { p.line(plain, r.Verdict) })
	return checkedPage(t, page, err)
}

func checkedPage(t *testing.T, page []byte, err error) string {
	require.NoError(t, err)
	// ZgotmplZ is what html/template puts in place of a value that it distrusts.
	require.NotRegexp(t, `ZgotmplZ|NaN|Inf%|%!|&lt;nil`, string(page))
	return string(page)
}

var markup = regexp.MustCompile(`(?s)<style>.*?</style>|<script>.*?</script>|<[^>]*>`)

func wordsOf(page string) string {
	return strings.Join(strings.Fields(html.UnescapeString(markup.ReplaceAllString(page, " "))), " ")
}

// wordsAboveText leaves out the terminal's report, with which every page ends.
func wordsAboveText(page string) string {
	above, _, _ := strings.Cut(page, `<details class="fold" id="text">`)
	return wordsOf(above)
}

func assertInOrder(t *testing.T, words string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		require.Contains(t, words, want)
		_, words, _ = strings.Cut(words, want)
	}
}

func TestPageOfAPair(t *testing.T) {
	r := drawnPair()
	r.Verdict += " The link is not the limit. Nor is the CPU."
	words := wordsOf(pageOf(t, r))
	for _, want := range []string{
		r.Verdict, "KV with UCX's defaults 4.00 Gbit/s", "many TCP flows, 24.0", "just started, 512k: 16.0 (14.4-17.6) Gbit/s",
		"decode to prefill, 8: 22.0 Gbit/s", "warning: single-flow-ceiling", "probe: 1 flow: 18 Gbit/s",
		"export UCX_TCP_TX_SEG_SIZE=512k", "- name: UCX_TCP_RX_SEG_SIZE", `{"num_threads": 8}`, "signal: killed failed", "RDMA: no sysfs",
	} {
		assert.Contains(t, words, want)
	}
	assert.NotContains(t, words, "just started, 2m", "a failed trial is no point at zero")
	assert.NotContains(t, words, "Pairs")
}

func TestPageOfAFleet(t *testing.T) {
	words := wordsOf(pageOf(t, drawnFleet()))
	for _, want := range []string{
		"rank 3 10.77.0.4 rank 4 10.77.0.5 rank 5 dead 10.77.0.6",
		"rank 1 10.77.0.2 16.0 (14.4-17.6) defaults 4.00 15.0 (13.5-16.5) defaults 4.00 failed",
		"rank 2 slow 10.77.0.3 2.00 (1.80-2.20) slow defaults 2.00 2.10 (1.89-2.31) slow defaults 2.10 not tried",
		"rank 0 (10.77.0.1) was left out", "rank 1 to rank 5 failed: the connection closed",
		"(columns); basis ucx-host. 5 of 6 pairs", "2 senders into rank 3 at once: 17.0 Gbit/s (basis ucx-host), with 15.0 from rank 1, 2.00 from rank 2.",
		"its eth0 leads nowhere export UCX_NET_DEVICES=eth1",
	} {
		assert.Contains(t, words, want)
	}
}

func TestPageOffersNoEnvThatWasNotTuned(t *testing.T) {
	tuned := drawnPair()
	for name, r := range map[string]*result.Result{
		"nothing": {},
		"probe":   {Link: tuned.Link, Findings: tuned.Findings},
		"bench":   {Env: tuned.Env, Candidates: tuned.Candidates[1:2]},
		"failed":  {Candidates: tuned.Candidates[6:7], Fleet: result.Fleet{Nodes: drawnFleet().Nodes}},
	} {
		assert.NotContains(t, pageOf(t, r), "Env to deploy", name)
	}
	assert.Contains(t, pageOf(t, &result.Result{Findings: tuned.Findings}), "<h1>One flow gets less than many.")

	tuned.Env = ucxenv.Pair{Prefill: tuned.Env.Prefill}
	words := wordsOf(pageOf(t, tuned))
	assert.NotContains(t, words, "export UCX_TCP")
	assert.Contains(t, words, "crashes decode")
}

// appendToStrings adds to every plain string within v.
func appendToStrings(v reflect.Value, suffix string) {
	switch v.Kind() {
	case reflect.String:
		if v.CanSet() && v.Type() == reflect.TypeFor[string]() {
			v.SetString(v.String() + suffix)
		}
	case reflect.Pointer:
		appendToStrings(v.Elem(), suffix)
	case reflect.Struct:
		for i := range v.NumField() {
			appendToStrings(v.Field(i), suffix)
		}
	case reflect.Slice:
		for i := range v.Len() {
			appendToStrings(v.Index(i), suffix)
		}
	}
}

const oddText, controlCharacters = `"'></title></pre><blink x=y>&amp;`, "\x1b\u202e\xff"

func assertOnlyText(t *testing.T, page string) {
	for _, raw := range []string{"<blink", `"'>`, "\x1b", "\u202e", "\xff"} {
		assert.NotContains(t, page, raw)
	}
}

func TestTextStaysTextOnThePage(t *testing.T) {
	r := drawnFleet()
	appendToStrings(reflect.ValueOf(r), oddText+controlCharacters)
	r.Env = r.Env.With(ucxenv.Both(ucxenv.Set{ucxenv.NetDevices: oddText}))
	page := pageOf(t, r)
	assertOnlyText(t, page)
	assert.Contains(t, wordsOf(page), "10.77.0.2"+oddText)
}

func TestPageLoadsNothingAndMayRunItsOwnScript(t *testing.T) {
	page := pageOf(t, drawnFleet())
	assert.NotRegexp(t, `https?:|src=|url\(|@import|href="[^d]`, page)
	hash := sha256.Sum256([]byte(regexp.MustCompile(`(?s)<script>(.*)</script>`).FindStringSubmatch(page)[1]))
	assert.Contains(t, html.UnescapeString(page), "script-src 'sha256-"+base64.StdEncoding.EncodeToString(hash[:])+"'")
}
