package collect

import (
	"context"
	"fmt"
	"math"
	"os"
	"strconv"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

// A Shape is the transfers of one rank, as a log has them.
type Shape struct {
	Size unit.Bytes // the mean
	// The number of descriptors in a transfer of that size, at the largest and at the smallest descriptor size in the log.
	Fewest, Most int
	Ranks        int // the tensor parallelism that the log shows, or else 1
}

// LoggedShape reads the figures of an engine that logs its descriptors.
func LoggedShape(path string) (Shape, error) {
	c := &collector{Sources: Sources{Stdin: os.Stdin, Logs: unit.PerRole[[]string]{Decode: []string{path}}}}
	if err := c.logs(context.Background()); err != nil {
		return Shape{}, err
	}
	log := c.facts.Workers.Decode.Logs[0]
	count, size, largest, smallest := 0.0, 0.0, 0.0, math.Inf(1)
	for _, t := range log.Transfers {
		if each := float64(t.Size) / t.Descriptors; t.Descriptors >= 1 {
			count, size, largest, smallest = count+t.Count, size+t.Count*float64(t.Size), max(largest, each), min(smallest, each)
		}
	}
	if count == 0 {
		return Shape{}, finding.WithHint(fmt.Errorf("%s has no line with the size and the descriptors of a transfer", path),
			"vLLM logs them as \"KV Transfer metrics\" on the role that posts; for another engine, give --descriptors and --descriptor-size")
	}
	size /= count
	shape := Shape{Size: unit.Bytes(math.Round(size)), Fewest: max(1, int(math.Round(size/largest))), Most: max(1, int(math.Round(size/smallest))), Ranks: 1}
	for _, w := range log.Configs {
		if ranks, err := strconv.Atoi(w.Option(engine.TP)); err == nil {
			shape.Ranks = ranks
		}
	}
	return shape, nil
}
