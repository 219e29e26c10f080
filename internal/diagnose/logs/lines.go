package logs

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

// promptMarkers come before users' prompts and outputs, which are private and may quote any error. The rest of such a line
// is not read.
var promptMarkers = []string{
	"Received request ", "Generated response ", "Generated text", "Receive: obj=", "Finish: obj=", "Dumping input data", "input_value=", "GenerateReqInput(",
	` prompt: '`, ` prompt: "`, ` prompt='`, ` prompt="`, `"prompt":`, `'prompt':`, `"content":`, `'content':`, `"messages":`, `'messages':`, `'input': `,
}

var lineParsers = append(sourceParsers(), []lineParser{
	{"Traceback (most recent call last)", (*scanner).openTraceback},
	{`  File "/`, (*scanner).frame},
	{"Started server process", func(s *scanner, _ []byte, _ int) { s.started() }},
	{"startup complete", (*scanner).ready},
	{"ready to roll", (*scanner).ready},
	{"Exception in thread ", (*scanner).contained},
	{"Exception ignored ", (*scanner).contained},
	{"--- Logging error ---", (*scanner).contained},
	{"he above exception", func(s *scanner, _ []byte, _ int) { s.chainedAt, s.explained = s.Lines, true }},
	{" self cfg#", (*scanner).selfLanes},
	{"Num successful transfers=", (*scanner).vllmTransfers},
	{"transfer_speed=", (*scanner).sglangTransfer},
	{" reqs, Waiting: ", (*scanner).vllmLoad},
	{"#running-req: ", (*scanner).sglangLoad},
	{"UCX_* env variable", (*scanner).ucxVariables},
	{"non-default args: ", (*scanner).arguments},
	{"ServerArgs(", (*scanner).arguments},
	{"server_args={", (*scanner).arguments},
	{"RouterArgs(", (*scanner).arguments},
	{"Registering KV_Caches", (*scanner).arguments},
	{"--kv-transfer-config", (*scanner).command},
	{"--disaggregation-mode", (*scanner).command},
	{"--pd-disaggregation", (*scanner).command},
	{"Detected attention backend", optionAt(engine.AttentionBackend, `backend\S* \[?'?(\w+)`)},
	{" LLM engine (v", optionAt(engine.Version, `engine \(v([\w.+-]+)\)`)},
}...)

// numberAfter reads the number after a label. It rejects one that runs into other output, since that may have been cut
// short.
func numberAfter(line []byte, label string) (float64, bool) {
	at := bytes.Index(line, []byte(label))
	if at < 0 {
		return 0, false
	}
	rest := line[at+len(label):]
	end := 0
	for end < len(rest) && (rest[end] == '.' || (rest[end] >= '0' && rest[end] <= '9')) {
		end++
	}
	if after := rest[end:]; len(after) > 0 && !strings.ContainsRune(", %)\r\t\"", rune(after[0])) && !bytes.HasPrefix(after[1:], []byte("B")) {
		return 0, false
	}
	value, err := strconv.ParseFloat(string(rest[:end]), 64)
	return value, err == nil && traffic.Plausible(value)
}

// optionalNumber is the number after the first of the labels that the line has, divided by scale, or nil.
func optionalNumber(line []byte, scale float64, labels ...string) *float64 {
	for _, label := range labels {
		if value, ok := numberAfter(line, label); ok {
			return new(value / scale)
		}
	}
	return nil
}

// near gives the part of a line around an offset, which bounds the work on a line that holds a substring many times.
func near(line []byte, at, before int) []byte {
	return line[max(at-before, 0):min(at+messageRadius, len(line))]
}

// reportInterval is how often vLLM logs its transfers, unless VLLM_LOG_STATS_INTERVAL says otherwise.
const reportInterval = unit.Duration(10 * time.Second)

func (s *scanner) vllmTransfers(line []byte, at int) {
	line = near(line, at, 0)
	count, _ := numberAfter(line, "transfers=")
	milliseconds, _ := numberAfter(line, "Avg xfer time (ms)=")
	// vLLM's MB is MiB. The label that follows shows that the size was not cut short.
	mebibytes, _ := numberAfter(line, "Avg MB per transfer=")
	if count == 0 || milliseconds == 0 || mebibytes == 0 || !bytes.Contains(line, []byte(", Throughput")) {
		return
	}
	s.served()
	took, window := traffic.Span(milliseconds, time.Millisecond), reportInterval
	// Transfers that take longer than the interval began before it, so their own time is the window. Only in a steady
	// backlog do as many end in every interval.
	if took > reportInterval && !s.backlog {
		window = took
	}
	s.backlog, s.options.Engine = took > reportInterval, engine.VLLM
	s.transfers.add(func() traffic.Transfers {
		post, hasPost := numberAfter(line, "Avg post time (ms)=")
		descriptors, _ := numberAfter(line, "descriptors=")
		if !hasPost && bytes.Contains(line, []byte("Num failed recvs")) && !slices.ContainsFunc(s.Events, isMooncake) {
			s.Events = append(s.Events, Event{Kind: engine.UsesMooncake, At: s.quote(line), Count: 1})
		}
		return traffic.Transfers{
			At: s.quote(line), Count: count, Size: traffic.Size(mebibytes, unit.MiB), Time: took,
			Post: traffic.Span(post, time.Millisecond), Descriptors: descriptors, Window: window,
		}
	})
}

func isMooncake(e Event) bool { return e.Kind == engine.UsesMooncake }

func (s *scanner) sglangTransfer(line []byte, at int) {
	line = near(line, at, 0)
	gibibytesPerSecond, _ := numberAfter(line, "transfer_speed=")
	mebibytes, _ := numberAfter(line, "transfer_total=")
	if gibibytesPerSecond == 0 || mebibytes == 0 {
		return
	}
	s.served()
	s.options.Engine = engine.SGLang
	s.transfers.add(func() traffic.Transfers {
		return traffic.Transfers{
			At: s.quote(line), Count: 1, Size: traffic.Size(mebibytes, unit.MiB),
			Time: traffic.Span(mebibytes/1024/gibibytesPerSecond, time.Second), Overlapped: true,
		}
	})
}

func (s *scanner) vllmLoad(line []byte, at int) {
	line = near(line, at, len("Running: 1000000"))
	s.alive()
	start := bytes.Index(line, []byte("Running: "))
	if start < 0 || s.skipsLoad(line[start:], "Running: ") {
		return
	}
	s.options.Engine = engine.VLLM
	load := traffic.Load{
		Running:      optionalNumber(line, 1, "Running: "),
		Waiting:      optionalNumber(line, 1, "Waiting: "),
		Transferring: optionalNumber(line, 1, "Deferred: "),
		Preempted:    optionalNumber(line, 1, "Preemptions: "),
		KVUsage:      optionalNumber(line, 100, "KV cache usage: "),
	}
	// The requests that wait for their KV are among those that wait.
	if load.Transferring != nil && traffic.AtLeast(load.Waiting, *load.Transferring) {
		*load.Waiting -= *load.Transferring
	}
	s.load(line[start:], load)
}

var sglangBatch = [][]byte{[]byte("Decode batch"), []byte("Prefill batch")}

// provingBatches is how many batches prefill has to run, with transfers under way, to show that an earlier error has passed.
const provingBatches = 100

// countPrefillBatch infers successful transfers from prefill's batches, since SGLang's prefill logs only the transfers
// that fail.
func (s *scanner) countPrefillBatch(line []byte) {
	if inFlight, _ := numberAfter(line, "#inflight-req: "); inFlight > 0 {
		if s.batches%provingBatches == 0 {
			s.LastServed, s.batchesFrom = max(s.LastServed, s.batchesFrom), s.Lines
		}
		s.batches++
	}
}

func (s *scanner) sglangLoad(line []byte, at int) {
	// SGLang's decode runs only requests whose KV has arrived.
	if s.alive(); bytes.Contains(line[max(at-32, 0):at], sglangBatch[0]) && !bytes.HasPrefix(line[at:], []byte("#running-req: 0")) {
		s.served()
	}
	s.countPrefillBatch(line[at:])
	if s.skipsLoad(line[at:], "#running-req: ") {
		return
	}
	line = near(line, at, 200)
	for _, lead := range sglangBatch {
		if start := bytes.Index(line, lead); start >= 0 {
			line = line[start:]
			break
		}
	}
	s.options.Engine = engine.SGLang
	load := traffic.Load{
		Running:      optionalNumber(line, 1, "#running-req: "),
		Waiting:      optionalNumber(line, 1, "#queue-req: "),
		Transferring: optionalNumber(line, 1, "#transfer-req: ", "#inflight-req: ", "#transferring-req: "),
		Preempted:    optionalNumber(line, 1, "#retracted-req: "),
		KVUsage:      optionalNumber(line, 1, "token usage: "),
	}
	// On decode, these requests wait for KV space. A prefill line once used the label for another queue.
	if bytes.HasPrefix(line, sglangBatch[0]) {
		if waiting, ok := numberAfter(line, "#prealloc-req: "); ok && load.Waiting != nil {
			*load.Waiting += waiting
		}
	}
	s.load(line, load)
}

// skipsLoad reports whether a line with running requests will not be sampled, so that it need not be parsed. The line
// starts with label.
func (s *scanner) skipsLoad(line []byte, label string) bool {
	return len(line) > len(label) && line[len(label)] != '0' && s.loads.skipsNext()
}

func (s *scanner) load(line []byte, load traffic.Load) {
	if !load.Active() {
		s.Idle++
		return
	}
	s.loads.add(func() traffic.Load {
		load.At = []finding.Evidence{s.quote(line)}
		return load
	})
}
