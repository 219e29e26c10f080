package report

import (
	"crypto/sha256"
	"encoding/base64"
	"html"
	"net/netip"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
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

// unfoldedWords are those that a reader sees without opening anything.
func unfoldedWords(page string) string {
	above, _, _ := strings.Cut(page, `<details class="fold"`)
	return wordsOf(above)
}

func describedPageOf(t *testing.T, r *result.Result) string {
	Describe(r, Invocation{Saved: "kv.json"})
	return pageOf(t, r)
}

func TestPageLeadsWithBeforeAndAfter(t *testing.T) {
	r := tunedForVLLM(1500 * time.Millisecond)
	page := describedPageOf(t, r)
	s := summarise(r)
	assert.Contains(t, html.UnescapeString(page), "<h1>"+s.Headline[0]+"</h1>")
	assertInOrder(t, unfoldedWords(page), s.Headline[0], s.Headline[1], "TTFT cap 1.5 s",
		"8 s over the cap 6.4 s to 10 s 1m segments alone 2 s over the cap 1.6 s to 2.5 s recommended 1 s 800 ms to 1.25 s", "500 ms 400 ms to 625 ms",
		s.Measured, s.Settings[0].Where, "UCX_USE_MT_MUTEX=y 1.5x", `{"num_threads":0} 1.4x`, s.Remarks[0], r.Next.Command)
	// The scale ends at 10 s, the upper quartile of the slowest bar.
	assertInOrder(t, page, `"width: 80.00%"`, `"left: 15.00%; width: 65.00%"`, `"left: 64.00%; right: calc(100% - 100.00%)"`, `"cap" style="left: 15.00%"`)
}

func TestPageMarksAMissedCap(t *testing.T) {
	for maxTTFT, missed := range map[time.Duration]bool{0: false, 800 * time.Millisecond: true, time.Second: true, 1500 * time.Millisecond: false, time.Hour: false} {
		page := describedPageOf(t, tunedForVLLM(maxTTFT))
		words := unfoldedWords(page)
		assert.Equal(t, missed, strings.Contains(page, `class="bars missed"`), maxTTFT)
		assert.Equal(t, missed, strings.Contains(words, "recommended 1 s over the cap"), maxTTFT)
		assert.Equal(t, missed, strings.Contains(words, "warning: ttft-over-cap"), maxTTFT)
		assert.Equal(t, maxTTFT > 0, strings.Contains(words, "TTFT cap"), maxTTFT)
		assert.Equal(t, maxTTFT == time.Hour, strings.Contains(words, "off the scale"), maxTTFT)
	}
}

func TestPageGivesAnErrorBeforeTheSettings(t *testing.T) {
	r := drawnPair()
	r.Findings = append(r.Findings, finding.Finding{ID: finding.MTUBlackHole, Severity: finding.Error})
	assertInOrder(t, unfoldedWords(describedPageOf(t, r)), "error: mtu-black-hole", "UCX_TCP_TX_SEG_SIZE=512k", "warning: single-flow-ceiling")
}

func TestPageOfAPair(t *testing.T) {
	words := wordsAboveText(pageOf(t, drawnPair()))
	assertInOrder(t, words,
		"probe: 1 flow: 18 Gbit/s", "export UCX_TCP_TX_SEG_SIZE=512k", "- name: UCX_TCP_RX_SEG_SIZE",
		"just started, 512k: 16.0 (14.4-17.6) Gbit/s", "fragmented, 512k: 8.00 (7.20-8.80) Gbit/s", "many TCP flows, 24.0",
		"signal: killed failed", "decode to prefill, 8: 22.0 Gbit/s", "RDMA: no sysfs")
	assert.NotContains(t, words, "just started, 2m", "a failed trial is no point at zero")
	assert.NotContains(t, words, "Pairs")
}

func TestPageOfAFleet(t *testing.T) {
	r := drawnFleet()
	r.Pairs[0].AgedRate, r.Pairs[1].Basis = 8, unit.Modelled
	page := pageOf(t, r)
	assertInOrder(t, wordsAboveText(page),
		"slowest pair (2 to 3) 4.29 s over the cap", "5 of 6 pairs were tried",
		"rank 3 10.77.0.4 rank 4 10.77.0.5 rank 5 dead 10.77.0.6",
		"rank 1 10.77.0.2 16.0 (14.4-17.6) fragmented 8.00 defaults 4.00 15.0 (13.5-16.5) an estimate defaults 4.00 failed",
		"rank 2 slow 10.77.0.3 2.00 (1.80-2.20) slow defaults 2.00 2.10 (1.89-2.31) slow defaults 2.10 not tried",
		"rank 0 (10.77.0.1) was left out", "rank 1 to rank 5 failed: the connection closed",
		"2 senders into rank 3 at once: 17.0 Gbit/s (measured with UCX on host memory), with 15.0 from rank 1, 2.00 from rank 2.",
		"its eth0 leads nowhere export UCX_NET_DEVICES=eth1")
	assert.Contains(t, page, `class="bars missed"`)
	assert.NotRegexp(t, `(?i)\b(aged|fresh|basis|pasted|pick|modelled|ucx-host)\b`, wordsOf(regexp.MustCompile(`(?s)<pre>.*?</pre>`).ReplaceAllString(page, "")))
}

func TestPageOfMultipath(t *testing.T) {
	r := tunedForVLLM(800 * time.Millisecond)
	r.MultipathTrial = &result.MultipathTrial{Outcome: result.MultipathStripped}
	assert.Contains(t, unfoldedWords(describedPageOf(t, r)), MultipathVerdict(r))

	r.MultipathTrial.Outcome = result.MultipathRecommended
	r.Multipath = &result.Multipath{Rates: result.Rates{Rate: 32}, Env: r.Env, Kernel: multipath.Deployment{
		Setup: multipath.Setup{Flows: 4, Listener: unit.Prefill}, Toward: netip.MustParseAddr("192.0.2.1"),
	}}
	assertInOrder(t, wordsAboveText(describedPageOf(t, r)), "with Multipath TCP 250 ms", MultipathVerdict(r),
		unwrapped(multipathScript(r, unit.Prefill)), unwrapped(multipathScript(r, unit.Decode)), multipathNeeds(r.Multipath))
}

func TestPageOfAProbe(t *testing.T) {
	tuned := drawnPair()
	r := &result.Result{Header: result.HeaderOf("probe"), Link: tuned.Link}
	r.Link.Unchecked = tuned.Unchecked
	assertInOrder(t, wordsAboveText(pageOf(t, r)), "gets 24.0 Gbit/s", "No fault found", "one flow 18.0 Gbit/s many flows 24.0 Gbit/s", "RDMA: no sysfs")

	r.Loopback = true
	words := unfoldedWords(pageOf(t, r))
	assert.Contains(t, words, "no network was measured")
	assert.NotContains(t, words, "No fault")

	r.Loopback, r.Findings, r.Link = false, tuned.Findings, &probe.Link{}
	page := pageOf(t, r)
	assert.Contains(t, page, "<h1>One flow gets less than many.</h1>")
	assert.NotRegexp(t, "<figure|No fault", page)
}

func TestPageOffersNoEnvThatWasNotTuned(t *testing.T) {
	tuned := drawnPair()
	require.Contains(t, pageOf(t, tuned), `id="env"`)
	for name, r := range map[string]*result.Result{
		"nothing": {},
		"probe":   {Header: result.HeaderOf("probe"), Link: tuned.Link, Findings: tuned.Findings},
		"bench":   {Env: tuned.Env, KV: tuned.KV, Candidates: tuned.Candidates[1:2]},
		"failed":  {Candidates: tuned.Candidates[6:7], Fleet: result.Fleet{Nodes: drawnFleet().Nodes}},
	} {
		assert.NotRegexp(t, `id="env"|Set on`, pageOf(t, r), name)
	}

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
