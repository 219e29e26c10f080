package report

import (
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

func madeUpDiagnosis() diagnose.Diagnosis {
	const ms = unit.Duration(time.Millisecond)
	r := drawnPair()
	return diagnose.Diagnosis{
		Verdict: "One flow is the limit.", Findings: r.Findings, Unchecked: r.Unchecked,
		Observed: []finding.Evidence{{Source: "d.log", Line: 3, Text: "transfers use tcp/eth0"}},
		Comparison: &diagnose.Comparison{
			Before:    diagnose.Figures{Source: "before.json", Rate: 2, TransferTime: 4000 * ms, TTFT: 5000 * ms, Failures: new(3.0)},
			After:     diagnose.Figures{TransferTime: 1000 * ms, TTFT: 1500 * ms, Failures: new(0.0)},
			Predicted: &diagnose.Figures{Source: "kv.json", Basis: unit.NIXLGPU, Rate: 10, TransferTime: 800 * ms},
			MaxTTFT:   2000 * ms,
		},
	}
}

func diagnosisPageOf(t *testing.T, d diagnose.Diagnosis) string {
	page, err := DiagnosisHTML(d, "v1.2.3", time.Time{})
	return checkedPage(t, page, err)
}

func TestPageOfADiagnosis(t *testing.T) {
	d := madeUpDiagnosis()
	assertInOrder(t, wordsAboveText(diagnosisPageOf(t, d)),
		"One flow is the limit. Against before.json transfer time", "before 4000 ms after 1000 ms tune predicted 800 ms",
		"TTFT cap 2000 ms before 5000 ms over the cap after 1500 ms KV rate", "before 2.00 Gbit/s after not seen tune predicted 10.0 Gbit/s",
		"failed transfers 3 0 transfer size", "kv.json (measured with NIXL on GPU memory)",
		"probe: 1 flow: 18 Gbit/s", "Fix: Use more threads. ethtool -l eth0", "d.log:3: transfers use tcp/eth0", "Not checked RDMA: no sysfs ibv_devinfo")

	d.Comparison = &diagnose.Comparison{Incomparable: "no request was seen", MaxTTFT: d.Comparison.MaxTTFT}
	page := diagnosisPageOf(t, d)
	assert.Contains(t, wordsAboveText(page), "The speeds cannot be compared: no request was seen. before after KV rate - -")
	assert.NotContains(t, page, `<figure`, "unknown figures are no bars of zero length")

	d.Comparison = nil
	assert.NotContains(t, wordsOf(diagnosisPageOf(t, d)), "Against")
}

func TestTextStaysTextOnADiagnosisPage(t *testing.T) {
	d := madeUpDiagnosis()
	d.Comparison.Incomparable = "the load differed"
	appendToStrings(reflect.ValueOf(&d), oddText+controlCharacters)
	page := diagnosisPageOf(t, d)
	assertOnlyText(t, page)
	assert.Contains(t, wordsAboveText(page), "before.json"+oddText)
}

func TestBarsAndCapShareOneScale(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		times := rapid.Int64Range(1, 1000)
		limit := times.Draw(t, "cap")
		chart := barChart{Cap: ttftCap(unit.Duration(limit), describeTime)}
		for _, amount := range rapid.SliceOfN(times, 1, 4).Draw(t, "times") {
			chart.Bars = append(chart.Bars, chartBar{amount: float64(amount), low: 0.9 * float64(amount), high: 1.2 * float64(amount)})
		}
		chart = chart.scaled()
		perUnit, furthest := float64(chart.Bars[0].Length)/chart.Bars[0].amount, chart.Cap.At
		for _, b := range chart.Bars {
			require.InDeltaSlice(t, []float64{b.amount * perUnit, b.low * perUnit, b.high * perUnit, max(0, b.amount-float64(limit)) * perUnit},
				[]float64{float64(b.Length), float64(b.Low), float64(b.High), float64(b.Excess)}, 1e-6)
			furthest = max(furthest, b.High)
		}
		require.InDelta(t, 100, float64(furthest), 1e-6)
		if chart.Cap.OffScale {
			require.Greater(t, float64(limit)*perUnit, 100.0)
		} else {
			require.InDelta(t, float64(limit)*perUnit, float64(chart.Cap.At), 1e-6)
		}
	})
}
