package metrics

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/unit"
)

// page has count transfers of 125 MB that took 500 ms each.
func page(labels string, count float64) string {
	return fmt.Sprintf(`# HELP vllm:nixl_xfer_time_seconds Time.
# TYPE vllm:nixl_xfer_time_seconds histogram
vllm:nixl_xfer_time_seconds_bucket{le="+Inf",%[1]s} %[2]g
vllm:nixl_xfer_time_seconds_count{%[1]s} %[2]g
vllm:nixl_xfer_time_seconds_sum{%[1]s} %[3]g
vllm:nixl_bytes_transferred_sum{%[1]s} %[4]g
vllm:num_requests_waiting{%[1]s} 7
`, labels, count, count/2, count*125e6)
}

const oneEngine = `engine="0",model_name="a \"b\", {c}"`

func read(t *testing.T, pages ...string) []Reading {
	var scrapes []*Scrape
	for _, text := range pages {
		scrape, err := Parse("m", strings.NewReader(text))
		require.NoError(t, err)
		scrapes = append(scrapes, scrape)
	}
	return Read(scrapes, 10*time.Second, new(redact.Redactor))
}

func TestRatesComeFromDifferences(t *testing.T) {
	one := read(t, page(oneEngine, 1000))[0]
	assert.Equal(t, unit.Rate(2), one.Transfers.Each())
	assert.Zero(t, one.Transfers.Mean())
	assert.Nil(t, one.Load.Running)

	three := read(t, page(oneEngine, 1000), page(oneEngine, 1010), page(oneEngine, 1160))[0]
	assert.Equal(t, 4.0, three.Transfers.InFlight())
	assert.Equal(t, unit.Rate(8), three.Transfers.Together())
	assert.Equal(t, 7.0, *three.Load.Waiting)

	assert.Nil(t, read(t, page(oneEngine, 1000), page(oneEngine, 1000))[0].Transfers)
}

func TestACounterResetGivesNoRate(t *testing.T) {
	for name, pages := range map[string][]string{
		"fell":      {page(oneEngine, 1000), page(oneEngine, 40)},
		"caught up": {page(oneEngine, 10) + "process_start_time_seconds 100", page(oneEngine, 40) + "process_start_time_seconds 900"},
	} {
		r := read(t, pages...)[0]
		assert.True(t, r.Restarted, name)
		assert.Equal(t, 40.0, r.Transfers.Count, name)
		assert.Zero(t, r.Transfers.Window, name)
	}
	after := read(t, page(oneEngine, 1000), page(oneEngine, 40), page(oneEngine, 60))[0]
	assert.Equal(t, 1.0, after.Transfers.InFlight())
}

func TestEnginesAndWorkersStayApart(t *testing.T) {
	readings := read(t,
		page(`pod="a",engine="0"`, 10)+page(`pod="a",engine="1"`, 10)+page(`pod="b",engine="0"`, 500),
		page(`engine="0",pod="a"`, 30)+page(`pod="a",engine="1"`, 50)+page(`pod="b",engine="0"`, 5))
	require.Len(t, readings, 3)
	assert.Equal(t, []float64{20, 40, 5}, []float64{readings[0].Transfers.Count, readings[1].Transfers.Count, readings[2].Transfers.Count})
	assert.Equal(t, []bool{false, true}, []bool{readings[1].Restarted, readings[2].Restarted})
}

func TestRanksRepeatGaugesAndShareCounters(t *testing.T) {
	var text string
	for rank := range 2 {
		text += fmt.Sprintf("sglang:num_queue_reqs{tp_rank=\"%d\",engine_type=\"prefill\"} 6\nsglang:kv_transfer_latency_ms_sum{tp_rank=\"%[1]d\"} 900\n"+
			"sglang:kv_transfer_latency_ms_count{tp_rank=\"%[1]d\"} 3\nsglang:kv_transfer_total_mb_sum{tp_rank=\"%[1]d\"} 192\nsglang:token_usage NaN\n", rank)
	}
	r := read(t, text)[0]
	assert.Equal(t, 6.0, *r.Load.Waiting)
	assert.Nil(t, r.Load.KVUsage)
	assert.Equal(t, unit.Prefill, r.Role)
	assert.Equal(t, "sglang:kv_transfer_latency_ms: 6 transfers of 64 MiB, 300 ms each", r.Transfers.At.Text)
	assert.True(t, r.Transfers.Overlapped)
}

func TestNIXLsOwnTelemetry(t *testing.T) {
	r := read(t, "agent_xfer_time_us_sum 2e6\nagent_xfer_time_us_count 4\nagent_rx_bytes_total 1e9\nagent_tx_bytes_total 0\n")[0]
	assert.Equal(t, unit.Rate(4), r.Transfers.Each())
}

func TestOtherSpellingsReadTheSame(t *testing.T) {
	clean := page(oneEngine, 10)
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", " 1790000000000\n"),
		strings.ReplaceAll(clean, "vllm:", "ray_vllm_"), strings.ReplaceAll(clean, "\nvllm", "\n\n  vllm"),
	} {
		assert.Equal(t, unit.Rate(2), read(t, text)[0].Transfers.Each())
	}
}

func TestWhatIsNoScrapeIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "is empty",
		"\x00\x01\x02\x03":                      "binary",
		"INFO the server has started\n":         "is not Prometheus metrics",
		"UCX_TLS=tcp\n":                         "is not Prometheus metrics",
		"node_load1 0.5\n":                      "none of vLLM, SGLang or NIXL",
		"vllm:num_requests_waiting{engine=\"0":  "m:1: the line for vllm:num_requests_waiting is cut short",
		"vllm:num_requests_waiting 0,5\n":       "not a number",
		page(oneEngine, 1) + page(oneEngine, 2): "repeats line 4",
	} {
		_, err := Parse("m", strings.NewReader(text))
		assert.ErrorContains(t, err, want, text)
	}
}

func TestFetchKeepsCredentialsOutOfErrors(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") }))
	defer elsewhere.Close()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case r.URL.Path == "/away":
			http.Redirect(w, r, elsewhere.URL+"?key=opensesame", http.StatusFound)
		case r.URL.Path == "/metrics":
			http.Redirect(w, r, "/metrics/", http.StatusTemporaryRedirect)
		case password != "opensesame":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			fmt.Fprint(w, page(oneEngine, 1))
		}
	}))
	defer server.Close()
	fetch := func(password, path string) (*Scrape, error) {
		address, err := url.Parse(server.URL + path + "?key=opensesame")
		require.NoError(t, err)
		address.User = url.UserPassword("me", password)
		return Fetch(t.Context(), address)
	}
	scrape, err := fetch("opensesame", "/metrics")
	require.NoError(t, err)
	assert.Equal(t, server.URL+"/metrics", scrape.source)
	_, err = fetch("wrong", "/metrics")
	assert.EqualError(t, err, "scraping "+server.URL+"/metrics: status 401")
	_, err = fetch("opensesame", "/away")
	assert.EqualError(t, err, "scraping "+server.URL+"/...: it redirects elsewhere")
}

func FuzzRead(f *testing.F) {
	f.Add(page(oneEngine, 1), page(oneEngine, 5))
	f.Add("sglang:kv_transfer_latency_ms 1e-320\nsglang:kv_transfer_total_mb 9e17", "agent_errors_total{status=\"x\"} 1 5 # {a=\"b\"} 1")
	f.Fuzz(func(t *testing.T, first, second string) {
		var scrapes []*Scrape
		for _, text := range []string{first, second} {
			if scrape, err := Parse("m", strings.NewReader(text)); err == nil {
				scrapes = append(scrapes, scrape)
				_, err := json.Marshal(Read(scrapes, time.Second, new(redact.Redactor)))
				require.NoError(t, err)
			}
		}
	})
}
