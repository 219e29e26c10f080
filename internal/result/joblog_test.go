package result

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
)

func fleetResult(verdict string) *Result {
	r := &Result{Header: HeaderOf("fleet"), Verdict: verdict, Findings: []finding.Finding{}, Notes: []string{`a "quote": {`}}
	random := rand.New(rand.NewPCG(1, 2))
	for rank := range 8 {
		rate := unit.Rate(random.IntN(1000)) / 1e9
		r.Pairs = append(r.Pairs, Pair{Ranks: Ranks{0, rank}, Rate: rate, Fresh: unit.Estimate{Median: rate, Samples: []unit.Rate{rate, 2}}})
	}
	return r
}

// printings are what rank 0 prints of a result: the record, the JSON, and both.
func printings(t *testing.T, r *Result) map[string]string {
	record, err := Record(r)
	require.NoError(t, err)
	document, err := Encode(r)
	require.NoError(t, err)
	return map[string]string{"record": record, "json": string(document), "both": record + string(document)}
}

func TestDecodeReadsAJobLog(t *testing.T) {
	want := fleetResult("the last run")
	for printing, text := range printings(t, want) {
		for style, format := range map[string]func(i int, line string) string{
			"plain":      func(_ int, line string) string { return line + "\n" },
			"a terminal": func(_ int, line string) string { return "\r\x1b[K\x1b[32m" + line + "\x1b[0m\r\n" },
			"kubectl": func(i int, line string) string {
				return fmt.Sprintf("[pod/j-0/kvtune] 2026-01-02T03:04:05.%dZ %s\n", i*i, line)
			},
			"compose":  func(_ int, line string) string { return "\x1b[36mnode-0  | \x1b[0m" + line + "\n" },
			"no space": func(_ int, line string) string { return "0:" + line + "\n" },
			"stderr":   func(i int, line string) string { return fmt.Sprintf("%s\nwarning: {%d}\n[ 3 s] \"x\"\n\n", line, i) },
		} {
			var log strings.Builder
			earlier := printings(t, fleetResult("an earlier run"))[printing]
			for i, line := range strings.Split("pulling the image\n"+earlier+"retrying\n"+text+"done", "\n") {
				log.WriteString(format(i, line))
			}
			got, err := Decode[Result](textfile.Clean([]byte(log.String())))
			require.NoError(t, err, "%s, %s", printing, style)
			assert.Equal(t, want, got, "%s, %s", printing, style)
		}
	}
}

func TestALogThatIsCutAnywhereIsRefused(t *testing.T) {
	for _, printing := range []string{"record", "json"} {
		text := printings(t, fleetResult(""))[printing]
		for end := len(recordMark) + 2; end < len(text)-1; end++ {
			_, err := Decode[Result]("starting\n" + text[:end])
			require.ErrorContains(t, err, "cut short", "%s to %d", printing, end)
		}
	}
}

func TestARecordThatIsNotWholeIsRefused(t *testing.T) {
	record := printings(t, fleetResult("new"))["record"]
	lines := strings.SplitAfter(record, "\n")
	for log, want := range map[string]string{
		strings.Join(lines[1:], ""):                               "cut short",
		printings(t, fleetResult("old"))["record"] + lines[0]:     "cut short",
		strings.Replace(record, lines[2][40:50], "AAAAAAAAAA", 1): "damaged",
		"[ 0 s] rank 2 of 4, waiting for rank 0\n":                "not a file that kvtune saved",
	} {
		_, err := Decode[Result](log)
		assert.ErrorContains(t, err, want)
	}
}
