package logs

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/diagnose/stream"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	reportLine = "(APIServer pid=7) INFO 03-04 05:06:07 [metrics.py:1] KV Transfer metrics: Num successful transfers=4, Avg xfer time (ms)=500.0, " +
		"P90 xfer time (ms)=510.0, Avg post time (ms)=1.5, P90 post time (ms)=2.0, Avg MB per transfer=128.0, Throughput (MB/s)=256.0, Avg number of descriptors=56.0\n"
	loadLine = "(APIServer pid=7) INFO 03-04 05:06:07 [loggers.py:1] Engine 000: Avg prompt throughput: 9.0 tokens/s, Avg generation throughput: 800.0 tokens/s, " +
		"Running: 12 reqs, Waiting: 3 reqs, GPU KV cache usage: 41.5%, Prefix cache hit rate: 0.0%\n"
	batchLine = "[2026-03-04 05:06:07 TP0] Decode batch, #running-req: 9, #token: 41000, token usage: 0.31, pre-allocated usage: 0.00, #prealloc-req: 0, " +
		"#transfer-req: 2, #retracted-req: 0, cuda graph: True, gen throughput (token/s): 700.00, #queue-req: 0\n"
	accessLine    = "(APIServer pid=7) INFO:     192.0.2.9:50000 - \"POST /v1/completions HTTP/1.1\" 200 OK\n"
	variablesLine = "[1790000000.1] [node-a:77:0] parser.c:1 UCX  INFO  UCX_* env variables: UCX_TLS=tcp,cuda_copy UCX_TCP_TX_SEG_SIZE=256k\n"
	laneLine      = "[1790000000.1] [node-a:77:0] ucp_worker.c:1 UCX  INFO    ctx inter-node cfg#2 rma_am(tcp/eth0)  am(tcp/eth0)\n"
	failureLine   = "(Worker pid=8) ERROR 03-04 05:06:07 [worker.py:1] NIXL transfer failure: transfer_failed | Context: {'request_id': 'r1'}\n"
	plainLog      = variablesLine + laneLine + accessLine + reportLine + loadLine + batchLine + failureLine
)

func read(t testing.TB, text string) *Summary {
	summary, err := Read(t.Context(), "w.log", strings.NewReader(text), new(redact.Redactor))
	require.NoError(t, err)
	return summary
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text) // a buffer takes everything
	_ = w.Close()
	return out.String()
}

func eachLine(text string, change func(string) string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		out.WriteString(change(line))
	}
	return out.String()
}

func TestFiguresAreReadInTheirUnits(t *testing.T) {
	s := read(t, plainLog+"ReqTimeStats(type=prefill): transfer_speed=2.00GB/s, transfer_total=512.00MB\n")
	assert.Equal(t, 128*unit.MiB, s.Transfers[0].Size)
	assert.InDelta(t, 2.147, float64(s.Transfers[0].Together()), 0.001)
	assert.Equal(t, 4, s.Transfers[0].At.Line)
	assert.Equal(t, unit.Duration(250*time.Millisecond), s.Transfers[1].Time)
	assert.True(t, s.Transfers[1].Overlapped)
	assert.Equal(t, []float64{12, 3, 0.415, 2}, []float64{*s.Loads[0].Running, *s.Loads[0].Waiting, *s.Loads[0].KVUsage, *s.Loads[1].Transferring})
	assert.Nil(t, s.Loads[0].Transferring)
	assert.Equal(t, []string{"inter-node", "tcp/eth0"}, s.Events[0].Values)
}

func TestABurstIsToldFromAStandingBacklog(t *testing.T) {
	long := strings.Replace(reportLine, "(ms)=500.0", "(ms)=20000.0", 1)
	s := read(t, long+long)
	assert.Equal(t, []float64{4, 8}, []float64{s.Transfers[0].InFlight(), s.Transfers[1].InFlight()})
}

func TestALogReadsTheSameHoweverItWasCaptured(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plainLog)
	require.NoError(t, err)
	prefixed := func(prefix string) string {
		return eachLine(plainLog, func(line string) string { return prefix + line })
	}
	for name, text := range map[string]string{
		"CRLF":        strings.ReplaceAll(plainLog, "\n", "\r\n"),
		"CR":          strings.ReplaceAll(plainLog, "\n", "\r"),
		"from a page": strings.ReplaceAll(plainLog, " ", "\u00a0"),
		"BOM":         "\ufeff" + plainLog,
		"UTF-16":      utf16,
		"gzip":        zipped(plainLog),
		"gzip UTF-16": zipped(utf16),
		"no last end": strings.TrimSuffix(plainLog, "\n"),
		"kubectl":     prefixed("[pod/decode-0/vllm] 2026-03-04T05:06:07.000000000Z "),
		"containerd":  prefixed("2026-03-04T05:06:07.000000000Z stdout F "),
		"compose":     prefixed("\x1b[36mdecode-1  | \x1b[0m"),
		"dstack":      prefixed("[2026-03-04 05:06:07] "),
		"progress":    prefixed("Loading:  40%|####  | 2/5\r"),
		"colours":     strings.NewReplacer("transfers=", "\x1b[1;32mtransfers\x1b[0m=", "\n", "\x1b[0m\n").Replace(plainLog),
		"docker JSON": eachLine(plainLog, func(line string) string {
			record, _ := json.Marshal(map[string]string{"log": "\x1b[1m" + line, "stream": "stdout"})
			return string(record) + "\n"
		}),
	} {
		assert.Equal(t, read(t, plainLog), read(t, text), name)
	}
}

// Whatever is taken from a line that other output cut must be true of the whole line.
func TestACutLineGivesNoWrongValue(t *testing.T) {
	whole := read(t, plainLog)
	for _, intruder := range []string{accessLine, "INFO 03-04 05:06:07 started\n", "[2026-03-04 05:06:07] started\n"} {
		for _, line := range []string{variablesLine, laneLine, reportLine} {
			for cut := 1; cut < len(line)-1; cut++ {
				s := read(t, line[:cut]+intruder+line[cut:])
				for _, config := range s.Configs {
					assert.False(t, config.Complete && len(config.Variables) < 2, line[:cut])
					for name, setting := range config.Variables {
						assert.Equal(t, whole.Configs[0].Variables[name].Value, setting.Value, line[:cut])
					}
				}
				for _, event := range s.Events {
					assert.Equal(t, whole.Events[0].Values, event.Values, line[:cut])
				}
				for _, transfers := range s.Transfers {
					assert.Equal(t, whole.Transfers[0].Each(), transfers.Each(), line[:cut])
					assert.Contains(t, []float64{0, 56}, transfers.Descriptors, line[:cut])
				}
			}
		}
	}
}

func TestWhatIsNoLogIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                              "is empty",
		" \r\n\n":                       "is empty",
		zipped(""):                      "is empty",
		"\x7fELF\x02\x01\x01\x00\x00":   "is a binary file",
		"\x1f\x8bnot really":            "damaged gzip",
		"vllm:num_requests_running 1\n": "looks like Prometheus metrics",
		"# env\nexport UCX_TLS=tcp\n":   "looks like an env file",
		"{\n  \"schema\": 1}":           "a file that kvtune saved",
	} {
		_, err := Read(t.Context(), "w.log", strings.NewReader(text), new(redact.Redactor))
		assert.ErrorContains(t, err, want, "%q", text)
	}
	assert.True(t, read(t, "Dear diary\n").Empty())
}

func TestACutGzipFileGivesWhatItHasAndSaysSo(t *testing.T) {
	for _, repeats := range []int{1, 1000} {
		archive := zipped(strings.Repeat(plainLog, repeats))
		s := read(t, archive[:len(archive)-12])
		assert.Equal(t, "unexpected EOF", s.Damage)
		assert.NotEmpty(t, s.Transfers)
	}
}

func TestALongLogIsSampledEvenlyAndStaysSmall(t *testing.T) {
	s := read(t, strings.Repeat("x", 3*stream.PieceSize)+"\n"+strings.Repeat(reportLine+failureLine, 10_000))
	assert.Equal(t, 20_001, s.Lines)
	require.LessOrEqual(t, len(s.Transfers), keptSamples)
	step := s.Transfers[1].At.Line - s.Transfers[0].At.Line
	for i, transfers := range s.Transfers {
		assert.Equal(t, 2+i*step, transfers.At.Line)
	}
	assert.Greater(t, s.Transfers[len(s.Transfers)-1].At.Line+step, s.Lines)
	assert.Len(t, s.Events, 1)
	assert.InDelta(t, 10_000, s.Events[0].Count, sampleEvery)
}

func TestSubstringsAreFoundWhereverTheyLie(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		part := rapid.OneOf(rapid.SampledFrom(lineMatcher.substrings), rapid.SliceOfN(rapid.Byte(), 0, 9))
		line := slices.Concat(rapid.SliceOfN(part, 0, 5).Draw(t, "parts")...)
		var want []hit
		for index, substring := range lineMatcher.substrings {
			for at := range line {
				if bytes.HasPrefix(line[at:], substring) {
					want = append(want, hit{index, at})
				}
			}
		}
		assert.ElementsMatch(t, want, lineMatcher.find(nil, line))
	})
}

func FuzzRead(f *testing.F) {
	f.Add(plainLog)
	f.Add(zipped(plainLog))
	f.Add("non-default args: {'api_key': ['k'], 'tp': 2}\nNIXL transport error for room \x1b]0;x\a\nvllm serve --kv-transfer-config x")
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := Read(t.Context(), "w.log", strings.NewReader(text), new(redact.Redactor)); err == nil {
			_, err := json.Marshal(s)
			require.NoError(t, err)
			assert.NotContains(t, fmt.Sprint(s), "\x1b")
		}
	})
}

// repeating is a block of text without end.
type repeating struct {
	block string
	at    int
}

func (r *repeating) Read(p []byte) (int, error) {
	n := copy(p, r.block[r.at:])
	r.at = (r.at + n) % len(r.block)
	return n, nil
}

// BenchmarkRead reads logs of 1 GB. The goal is 200 MB/s in under 100 MiB.
func BenchmarkRead(b *testing.B) {
	const size = 1e9
	for _, c := range []struct{ name, block string }{
		{"vllm", strings.Repeat(accessLine, 50) + loadLine + reportLine},
		{"vllm-coloured", strings.ReplaceAll(strings.Repeat(accessLine, 50)+loadLine+reportLine, "(APIServer pid=7)", "\x1b[1;36m(APIServer pid=7)\x1b[0;0m")},
		{"sglang", batchLine + accessLine},
		{"every-line-counts", plainLog},
		{"tracebacks", chained + accessLine + loadLine + "a.c:1 UCX  ERROR ep 0x7 failed\n"},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.SetBytes(size)
			block := strings.Repeat(c.block, 1+100_000/len(c.block))
			for b.Loop() {
				s, err := Read(b.Context(), "w.log", io.LimitReader(&repeating{block: block}, size), new(redact.Redactor))
				require.NoError(b, err)
				require.NotEmpty(b, s.Loads)
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys)/float64(unit.MiB), "MiB-from-OS")
		})
	}
}

func TestEveryPatternCompiles(t *testing.T) {
	for _, form := range knownMessages {
		if form.Pattern != nil {
			assert.NotPanics(t, func() { form.Pattern() }, form.Substring)
		}
	}
}
