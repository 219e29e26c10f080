package diagnose_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/ucxenv"
)

func onMultipath(flows int, counters multipath.Counters) scene {
	return scene{process: running(func(p *snapshot, s *socket) {
		p.Multipath, p.Config.Variables[ucxenv.SendBuffer] = &counters, worker.Setting{Value: "1m"}
		if flows > 1 {
			s.Flows, s.Opened = flows, flows
		}
	})}
}

const preloaded = "LD_PRELOAD=/kvtune-multipath/libmptcpwrap.so.0\n"

var (
	nineFlows      = onMultipath(9, multipath.Counters{Fallbacks: 3})
	multipathPairs = []rulePair{
		{"flows", finding.MultipathActive, note, "over Multipath TCP", nineFlows, scene{process: soundWorker}},
		{"one flow", finding.MultipathFallback, warning, "extra ports are blocked", onMultipath(1, multipath.Counters{}), nineFlows},
		{"another worker's file", finding.MultipathFallback, warning, "set-up fails",
			scene{decodeEnv: preloaded + tunedEnv, prefillEnv: preloaded + tunedEnv, process: soundWorker},
			scene{decodeEnv: preloaded + tunedEnv, prefillEnv: tunedEnv, process: soundWorker}},
		{"not loaded", finding.MultipathFallback, warning, "set-up fails",
			scene{env: preloaded + tunedEnv, process: soundWorker}, scene{env: "LD_PRELOAD=/lib/tcmalloc.so\n" + tunedEnv, process: soundWorker}},
		{"drops", finding.MultipathDrops, warning, "until a timeout", onMultipath(9, multipath.Counters{Drops: 1}), nineFlows},
		{"needed for multipath", finding.SocketBuffersPinned, note, "may be clamped", scene{env: "UCX_TCP_SNDBUF=1m"}, scene{env: preloaded + "UCX_TCP_SNDBUF=1m"}},
	}
)

func TestWorkersOnMultipathAreHeldToThatPartOfAResult(t *testing.T) {
	tuned, with := *tuneResult, *tuneResult
	tuned.Env = tuned.Env.With(ucxenv.Both(ucxenv.Set{ucxenv.MaxIOV: "16"}))
	with.Env, with.OnMultipath = with.Env.With(ucxenv.Both(ucxenv.Set{ucxenv.SendBuffer: "1m"})), true
	tuned.Multipath = &with
	s := nineFlows
	s.add = func(f *diagnose.Facts) { f.Tuned = &tuned }
	assert.Nil(t, find(s.judge(t).Findings, finding.EnvNotApplied))
	s.process = soundWorker
	assert.NotNil(t, find(s.judge(t).Findings, finding.EnvNotApplied))
}

func TestACapOnEachFlowSaysWhetherBothKernelsCanDoMultipath(t *testing.T) {
	for support, want := range map[multipath.Support]string{
		multipath.Enabled: "Both kernels can do Multipath TCP, which could give one socket up to 45.0 Gbit/s", multipath.Absent: "the kernel of decode lacks it",
		multipath.Disabled: "on decode it is switched off", "": "not known whether the kernel of decode has it",
	} {
		link := &probe.Link{SingleFlow: 5, MultiFlow: 100, SingleFlowLimit: probe.LimitFlow}
		link.Prefill.TCP.Multipath, link.Decode.TCP.Multipath = multipath.Enabled, support
		found := find(diagnose.JudgeLink(link), finding.SingleFlowCeiling)
		require.NotNil(t, found)
		assert.Contains(t, found.Fix, want)
		assert.Equal(t, support == multipath.Enabled, strings.Contains(found.Fix, "--multipath"))
	}
}
