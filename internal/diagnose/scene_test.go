package diagnose_test

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/diagnose/collect"
	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/ucxenv"
)

// A scene is the evidence that a user has. Texts go through the real readers.
type scene struct {
	env                           string // of both roles
	prefillEnv, decodeEnv         string
	options                       map[engine.Option]worker.Setting // what a manifest says around those envs
	prefillLog, log               string
	prefillMetrics, decodeMetrics []string
	interval                      time.Duration
	link, flow                    unit.Rate
	probe                         *probe.Link
	process                       *process.Snapshot
	tuned                         *diagnose.Tuned
	workload                      *diagnose.Workload
	before                        *scene
	add                           func(*diagnose.Facts)
}

func (s scene) facts(t *testing.T) *diagnose.Facts {
	t.Chdir(t.TempDir())
	files := func(name string, texts ...string) (paths []string) {
		for i, text := range slices.DeleteFunc(texts, func(text string) bool { return text == "" }) {
			paths = append(paths, fmt.Sprintf(name, i+1))
			require.NoError(t, os.WriteFile(paths[i], []byte(text+"\n"), 0o600))
		}
		return paths
	}
	type lists = unit.PerRole[[]string]
	facts, err := collect.Facts(t.Context(), collect.Sources{
		Env:      lists{Prefill: files("p%d.env", s.env+s.prefillEnv), Decode: files("d%d.env", s.env+s.decodeEnv)},
		Logs:     lists{Prefill: files("p%d.log", s.prefillLog), Decode: files("d%d.log", s.log)},
		Metrics:  lists{Prefill: files("p%d.prom", s.prefillMetrics...), Decode: files("d%d.prom", s.decodeMetrics...)},
		Interval: s.interval,
	})
	require.NoError(t, err)
	facts.LinkRate, facts.FlowRate, facts.Link, facts.Tuned, facts.Workload = s.link, s.flow, s.probe, s.tuned, s.workload
	for _, role := range unit.Roles() {
		for i := range facts.Workers.Of(role).Configs {
			for option, setting := range s.options {
				facts.Workers.Of(role).Configs[i].SetOption(option, setting)
			}
		}
	}
	if s.process != nil {
		facts.Workers.Prefill.Processes = []process.Snapshot{*s.process}
	}
	if s.before != nil {
		facts.Before = new(s.before.facts(t).Figures())
	}
	if s.add != nil {
		s.add(facts)
	}
	return facts
}

func (s scene) judge(t *testing.T) diagnose.Diagnosis { return diagnose.Judge(s.facts(t)) }

// find looks among the causes and their symptoms.
func find(findings []finding.Finding, id finding.ID) *finding.Finding {
	for i := range findings {
		if findings[i].ID == id {
			return &findings[i]
		}
		if symptom := find(findings[i].Symptoms, id); symptom != nil {
			return symptom
		}
	}
	return nil
}

func faults(d diagnose.Diagnosis) (ids []finding.ID) {
	for _, f := range d.Findings {
		if f.Severity != finding.Note {
			ids = append(ids, f.ID)
		}
	}
	return ids
}

const (
	defaults = "PATH=/usr/bin\n"
	tunedEnv = "UCX_TCP_TX_SEG_SIZE=1m\nUCX_TCP_RX_SEG_SIZE=1m\n"
)

func segments(tx, rx string) string {
	return "UCX_TCP_TX_SEG_SIZE=" + tx + "\nUCX_TCP_RX_SEG_SIZE=" + rx + "\n"
}

func ucxLine(level, text string) string {
	return "[1790000000.000001] [node-a:77   :0]     ucp_worker.c:1900 UCX  " + level + "  " + text + "\n"
}

func lane(scope, lanes string) string {
	return ucxLine("INFO", "ctx "+scope+" cfg#1 rma_am("+lanes+")  amo_am("+lanes+")  am("+lanes+")")
}

func vllmLine(text string) string {
	return "(EngineCore pid=77) ERROR 03-04 05:06:07 [worker.py:1] " + text + "\n"
}

// report is vLLM's line for count transfers of the given MiB that took ms each.
func report(count int, mib, ms, postMS, descriptors float64) string {
	return fmt.Sprintf("(APIServer pid=7) INFO 03-04 05:06:07 [metrics.py:1] KV Transfer metrics: Num successful transfers=%d, "+
		"Avg xfer time (ms)=%g, P90 xfer time (ms)=%[2]g, Avg post time (ms)=%g, P90 post time (ms)=%[3]g, Avg MB per transfer=%g, "+
		"Throughput (MB/s)=%.3f, Avg number of descriptors=%g\n", count, ms, postMS, mib, mib/ms*1000, descriptors)
}

var (
	fastReport   = report(5, 200, 120, 1, 56)   // 14 Gbit/s
	slowReport   = report(5, 200, 600, 1, 56)   // 2.8 Gbit/s
	queuedReport = report(80, 200, 2500, 1, 56) // 20 in flight, 13.4 Gbit/s together
)

func transferTotals(count, seconds, bytes float64) string {
	return fmt.Sprintf("vllm:nixl_xfer_time_seconds_count{engine=\"0\"} %g\nvllm:nixl_xfer_time_seconds_sum{engine=\"0\"} %g\n"+
		"vllm:nixl_bytes_transferred_sum{engine=\"0\"} %g\n", count, seconds, bytes)
}

func gauges(running, waiting, kvUsage float64) []string {
	return []string{fmt.Sprintf("vllm:num_requests_running %g\nvllm:num_requests_waiting %g\nvllm:kv_cache_usage_perc %g\n", running, waiting, kvUsage)}
}

func sglangDecode(busy, transferring int, usage float64) string {
	return fmt.Sprintf("[2026-03-04 05:06:07 TP0] Decode batch, #running-req: %d, #token: 900, token usage: %.2f, #prealloc-req: 0, "+
		"#transfer-req: %d, #retracted-req: 0, #queue-req: 0\n", busy, usage, transferring)
}

// running is a GPU worker with tuned segments and one socket that sends 10 Gbit/s, as changed by change.
func running(change func(*process.Snapshot, *process.Socket)) *process.Snapshot {
	p := &process.Snapshot{
		PID: 77, Source: "pid 77", Library: "/site/nixl_cu12.libs/libucp-0a1b2c3d.so.0.0.0", CUDADriver: true, CUDAModule: true,
		Window: unit.Duration(2 * time.Second), CPUs: 8, Threads: []process.Thread{{Name: "python3", Running: 1}},
		Config: worker.Worker{Source: "pid 77", Origin: worker.Process, Complete: true, Variables: map[string]worker.Setting{
			ucxenv.TXSegSize: {Value: "1m"}, ucxenv.RXSegSize: {Value: "1m"},
		}},
		Sockets: []process.Socket{{
			Local: netip.MustParseAddrPort("192.0.2.1:40001"), Remote: netip.MustParseAddrPort("192.0.2.2:40002"),
			Device: "eth0", Sent: 10, RTT: unit.Duration(100 * time.Microsecond), MTU: 9000,
		}},
	}
	change(p, &p.Sockets[0])
	return p
}

var (
	soundWorker = running(func(*process.Snapshot, *process.Socket) {})
	tuneResult  = &diagnose.Tuned{Source: "kv.json", Env: ucxenv.Both(ucxenv.SegmentsOf(unit.MiB)), Basis: unit.UCXGPU, Default: 3.5, Rate: 15}
)
