package diagnose_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// pods is a scene with three running decode workers, of which change alters the last. Each moves 200 MiB in 300 ms.
func pods(change func(*worker.Instance, *worker.Worker, *snapshot, *traffic.Transfers)) scene {
	return scene{add: func(f *diagnose.Facts) {
		for n := range 3 {
			name := fmt.Sprintf("pod/d%d", n)
			i := worker.Instance{Name: name, Image: "vllm:1", Running: true, Ready: true}
			spec := worker.Worker{Source: name, Origin: worker.File, Complete: true, Variables: map[string]worker.Setting{
				ucxenv.TXSegSize: {Value: "1m"}, ucxenv.RXSegSize: {Value: "1m"}, "VLLM_NIXL_SIDE_CHANNEL_PORT": {Value: fmt.Sprint(5600 + n)},
			}}
			p := running(func(p *snapshot, _ *socket) {
				p.Instance, p.Source, p.Config.Source = name, name+" pid 1", name+" pid 1"
			})
			moved := &traffic.Transfers{
				At: finding.Evidence{Source: name + " metrics"}, Count: 10, Size: 200 * unit.MiB, Time: unit.Duration(300 * time.Millisecond), Window: unit.Duration(10 * time.Second),
			}
			if n == 2 {
				change(&i, &spec, p, moved)
			}
			side := &f.Workers.Decode
			side.Instances, side.Configs = append(side.Instances, i), append(side.Configs, spec)
			if i.Running {
				side.Processes, side.Metrics = append(side.Processes, *p), append(side.Metrics, metrics.Reading{Source: moved.At.Source, Transfers: moved})
			}
		}
	}}
}

func podWith(change func(*worker.Instance)) scene {
	return pods(func(i *worker.Instance, _ *worker.Worker, _ *snapshot, _ *traffic.Transfers) { change(i) })
}

func exited(restarts int, ago time.Duration, oom bool) scene {
	return podWith(func(i *worker.Instance) {
		i.Restarts, i.LastExit = restarts, &worker.Exit{Code: 137, OOMKilled: oom, Ago: unit.Duration(ago)}
	})
}

func podSets(name, value string) scene {
	return pods(func(_ *worker.Instance, _ *worker.Worker, p *snapshot, _ *traffic.Transfers) {
		p.Config.Variables[name] = worker.Setting{Value: value}
	})
}

func podTakes(each time.Duration) scene {
	return pods(func(_ *worker.Instance, _ *worker.Worker, _ *snapshot, t *traffic.Transfers) {
		t.Time = unit.Duration(each)
	})
}

// A watch is 10 s of a decode worker's metrics.
type watch struct{ requests, inProgress, mebibytes, transferMS, ttftMS, failed, waiting, tokens float64 }

func (w watch) scene() scene {
	page := func(n float64) string {
		return transferTotals(n, n*w.transferMS/1000, n*w.mebibytes*float64(unit.MiB)) + gauges(w.inProgress, w.waiting, 0.1)[0] + fmt.Sprintf(
			"vllm:request_success_total %g\nvllm:time_to_first_token_seconds_count %[1]g\nvllm:time_to_first_token_seconds_sum %g\nvllm:nixl_num_failed_transfers_total %g\nvllm:prompt_tokens_total %g\n",
			n, n*w.ttftMS/1000, min(n, 1)*w.failed, n*w.tokens)
	}
	return scene{decodeMetrics: []string{page(0), page(w.requests)}, interval: 10 * time.Second}
}

var usual = watch{requests: 20, inProgress: 8, mebibytes: 200, transferMS: 200, ttftMS: 500, tokens: 1000}

// since is a scene with the usual watch before it.
func since(change func(*watch)) scene {
	w := usual
	change(&w)
	s, before := w.scene(), usual.scene()
	s.before = &before
	return s
}

func withSlowRequests(count float64) scene {
	s := since(func(*watch) {})
	s.add = func(f *diagnose.Facts) {
		f.Workers.Decode.Metrics = append(f.Workers.Decode.Metrics, metrics.Reading{TTFT: &metrics.Mean{Time: unit.Duration(2 * time.Second), Count: count}})
	}
	return s
}

func withReady(count int) scene {
	s := since(func(*watch) {})
	s.add = func(f *diagnose.Facts) {
		f.Listed, f.Before.Ready = true, &unit.PerRole[int]{Decode: 2}
		f.Workers.Decode.Instances = []worker.Instance{{Name: "pod/d0", Ready: count > 0}}
	}
	return s
}

var instancePairs = []rulePair{
	{"image", finding.WorkersDiffer, warning, "image differs for pod/d2",
		podWith(func(i *worker.Instance) { i.Image = "vllm:2" }), podWith(func(i *worker.Instance) { i.Node = "other" })},
	{"real env", finding.WorkersDiffer, warning, "UCX_TCP_TX_SEG_SIZE differs for pod/d2", podSets(ucxenv.TXSegSize, "64k"), podSets(ucxenv.TXSegSize, "1024K")},
	{"one more variable", finding.WorkersDiffer, warning, "UCX_TLS differs for pod/d2", podSets(ucxenv.TLS, "tcp,cuda"), podSets(ucxenv.NetDevices, "eth0")},
	{"rate", finding.WorkersDiffer, warning, "The transfers of pod/d2 get 2.40", podTakes(700 * time.Millisecond), podTakes(500 * time.Millisecond)},
	{"restarted", finding.WorkerCrashed, warning, "pod/d2 exited", exited(1, time.Minute, false), exited(9, 2*time.Hour, false)},
	{"keeps restarting", finding.WorkerCrashed, failure, "pod/d2 exited", exited(3, time.Minute, false), exited(3, time.Minute, true)},
	{"OOM kill", finding.OutOfMemory, failure, "pod/d2 was killed for lack of memory", exited(3, time.Minute, true), exited(3, 2*time.Hour, true)},
	{"spec of a pod that cannot be entered", finding.SegmentTXOverRX, failure, "",
		pods(func(i *worker.Instance, spec *worker.Worker, _ *snapshot, _ *traffic.Transfers) {
			i.Running, i.Ready, spec.Variables[ucxenv.TXSegSize] = false, false, worker.Setting{Value: "4m"}
		}),
		pods(func(_ *worker.Instance, spec *worker.Worker, _ *snapshot, _ *traffic.Transfers) {
			spec.Variables[ucxenv.TXSegSize] = worker.Setting{Value: "1024k"}
		})},

	{"rate", finding.Regression, failure, "KV rate fell from 8.39", since(func(w *watch) { w.transferMS = 260 }), since(func(w *watch) { w.transferMS = 240 })},
	{"TTFT", finding.Regression, failure, "TTFT rose from 500 ms to 700 ms",
		since(func(w *watch) { w.ttftMS = 700 }), since(func(w *watch) { w.ttftMS, w.mebibytes, w.transferMS = 700, 240, 240 })},
	{"clients that wait for each answer", finding.Regression, failure, "time of a transfer rose",
		since(func(w *watch) { w.requests, w.transferMS = 7, 600 }), since(func(w *watch) { w.requests, w.inProgress, w.transferMS = 60, 30, 600 })},
	{"longer prompts", finding.Regression, failure, "time of a transfer rose",
		since(func(w *watch) { w.transferMS = 900 }), since(func(w *watch) { w.transferMS, w.mebibytes = 900, 400 })},
	{"few requests", finding.Regression, failure, "time of a transfer rose",
		since(func(w *watch) { w.transferMS, w.requests = 900, 5 }), since(func(w *watch) { w.transferMS, w.requests = 900, 4 })},
	{"a heavier load", finding.Regression, failure, "TTFT rose",
		since(func(w *watch) { w.requests, w.ttftMS = 29, 1000 }), since(func(w *watch) { w.requests, w.ttftMS = 29, 700 })},
	{"longer prompts, and no transfer's size", finding.Regression, failure, "TTFT rose",
		since(func(w *watch) { w.mebibytes, w.ttftMS = 0, 2000 }), since(func(w *watch) { w.mebibytes, w.ttftMS, w.tokens = 0, 2000, 8000 })},
	{"a hang", finding.Regression, failure, "Requests pile up: 200 wait, and 0 finish",
		since(func(w *watch) { w.requests, w.waiting = 0, 200 }), since(func(w *watch) { w.requests, w.inProgress = 0, 0 })},
	{"a collapse", finding.Regression, failure, "time of a transfer rose",
		since(func(w *watch) { w.requests, w.waiting, w.transferMS = 4, 200, 9000 }), since(func(w *watch) { w.requests, w.waiting, w.transferMS = 40, 200, 900 })},
	{"one slow request on another worker", finding.Regression, failure, "TTFT rose", withSlowRequests(20), withSlowRequests(1)},
	{"no ready worker", finding.Regression, failure, "No decode worker is ready", withReady(0), withReady(1)},
	{"failures under any load", finding.Regression, failure, "fail rose from 0.0% to 4.0%",
		since(func(w *watch) { w.requests, w.inProgress, w.failed = 96, 50, 4 }), since(func(w *watch) { w.failed = 3 })},
}

func TestComparisonSaysWhenTheLoadDiffered(t *testing.T) {
	s := since(func(w *watch) { w.requests, w.inProgress = 60, 30 })
	s.tuned = &diagnose.Tuned{Source: "kv.json", Basis: unit.NIXLGPU, Rate: 20, Slowest: 10}
	c := s.judge(t).Comparison
	assert.Equal(t, "the load differed too much, with 2 requests a second before and 6 after", c.Incomparable)
	assert.InDelta(t, 167.8, c.Predicted.TransferTime.Milliseconds(), 0.1, "200 MiB at 10 Gbit/s")
}

func TestTheSecondStepIsSafeOnlyIfEveryWorkerWasSeen(t *testing.T) {
	for _, whole := range []bool{true, false} {
		s := podSets(ucxenv.TXSegSize, "64k")
		s.tuned = tuneResult
		facts := s.facts(t)
		facts.Workers.Prefill, facts.Whole = facts.Workers.Decode, whole
		assert.Equal(t, whole, strings.Contains(find(diagnose.Judge(facts).Findings, finding.EnvNotApplied).Fix, "the second step is safe"))
	}
}

func TestNoGainIsARegression(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		gain, more := rapid.Float64Range(1, 10).Draw(r, "gain"), rapid.Float64Range(0.1, 10).Draw(r, "load")
		d := since(func(w *watch) { w.transferMS, w.ttftMS, w.requests = w.transferMS/gain, w.ttftMS/gain, w.requests*more }).judge(t)
		require.Nil(r, find(d.Findings, finding.Regression))
	})
}

func TestTheSocketsOfDifferentWorkersAreNotAddedUp(t *testing.T) {
	assert.InDelta(t, 10, float64(podWith(func(*worker.Instance) {}).judge(t).Rate), 0.01)
}
