package report

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
)

type triedTable struct {
	Header  []string
	HasAged bool
	Hold    string // how long a request stalls the engine
	Rows    []triedRow
}

type triedRow struct {
	Label, Failure string
	Recommended    bool
	Figures        []string
	Fresh, Aged    percent
}

func triedTableOf(r *result.Result) triedTable {
	all := compare(r.Candidates)
	table := triedTable{HasAged: all.hasAged, Hold: describeHold(r)}
	table.Header, _ = all.header()
	for _, c := range r.Candidates {
		table.Rows = append(table.Rows, triedRow{
			Label: markedLabel(&c), Failure: c.Failure, Recommended: isRecommended(&c), Figures: all.figures(&c),
			Fresh: percentOf(c.Fresh.Median, all.fastest), Aged: percentOf(c.Aged.Median, all.fastest),
		})
	}
	return table
}

// A pairMatrix has a row for each prefill node and a column for each decode node.
type pairMatrix struct {
	Columns []result.Node
	Rows    []pairRow
}

type pairRow struct {
	Node  result.Node
	Cells []pairCell
}

type pairCell struct {
	*result.Pair         // nil if it was not tried
	Share        percent // of the fastest pair's rate
}

func pairMatrixOf(f *result.Fleet) *pairMatrix {
	if !f.IsFleet() {
		return nil
	}
	var fastest unit.Rate
	tried := map[result.Ranks]*result.Pair{}
	for _, pairs := range [][]result.Pair{f.FailedPairs, f.Pairs} {
		for _, pair := range pairs {
			tried[pair.Ranks], fastest = &pair, max(fastest, pair.Rate)
		}
	}
	matrix := &pairMatrix{Columns: f.NodesOf(unit.Decode)}
	for _, prefill := range f.NodesOf(unit.Prefill) {
		row := pairRow{Node: prefill, Cells: make([]pairCell, len(matrix.Columns))}
		for i, decode := range matrix.Columns {
			if pair := tried[result.Ranks{Prefill: prefill.Rank, Decode: decode.Rank}]; pair != nil {
				row.Cells[i] = pairCell{pair, percentOf(pair.Rate, fastest)}
			}
		}
		matrix.Rows = append(matrix.Rows, row)
	}
	return matrix
}

// An envBlock is text to copy, or the reason why its format cannot hold this env.
type envBlock struct {
	Title, Text, Refusal string
	Open                 bool
}

func envBlocksOf(r *result.Result) []envBlock {
	formats := []struct {
		title  string
		format deploy.Format
	}{
		{"Shell", deploy.Shell}, {"dstack service", deploy.Dstack}, {"dstack preset prompt", deploy.DstackPrompt},
		{"Kubernetes container", deploy.Kubernetes}, {"Compose override", deploy.Compose}, {"Env file", deploy.Dotenv},
	}
	if isEmpty(r.Env) {
		formats = formats[:1] // which says that there is nothing to set
	}
	var blocks []envBlock
	for i, f := range formats {
		block := envBlock{Title: f.title, Open: i == 0}
		tuning, _ := deploy.TuningOf(r)
		if f.format.ForContainers() {
			tuning, _ = tuning.WithoutDevices() // the shell's block has them
		}
		tuning.Evidence = PresetAdvice(r, tuning, "")
		step, pending, err := deploy.Block{Tuning: tuning, Format: f.format}.Step()
		if err == nil {
			block.Text, err = step.Text()
		}
		if pending != "" {
			block.Text += "# This step is safe beside running workers. Once it is live, kvtune env --stage tx prints the rest.\n"
		}
		if err != nil {
			block.Refusal = err.Error()
		}
		blocks = append(blocks, block)
	}
	return blocks
}

func nodeEnvOf(nodes []result.Node) []envBlock {
	var blocks []envBlock
	for _, node := range nodes {
		if len(node.Env) > 0 {
			blocks = append(blocks, envBlock{Title: fmt.Sprintf("Also on %s: %s", node, node.Why), Text: shell.Exports(node.Env), Open: true})
		}
	}
	return blocks
}

// A multipathSetup is what to deploy where Multipath TCP is recommended.
type multipathSetup struct {
	Verdict, Needs string
	Blocks         []envBlock
}

func multipathSetupOf(r *result.Result) *multipathSetup {
	if r.Multipath == nil {
		return nil
	}
	setup := &multipathSetup{Verdict: MultipathVerdict(r), Needs: multipathNeeds(r.Multipath)}
	for _, role := range unit.Roles() {
		setup.Blocks = append(setup.Blocks, envBlock{Title: string(role) + ", in place of the env above", Text: multipathScript(r, role)})
	}
	return setup
}
