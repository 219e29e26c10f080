package metrics

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/stream"
	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	maxScrape = 256 * unit.MiB
	// maxSeries counts only the series that are kept: thousands of ranks fit.
	maxSeries = 200_000
)

// A Scrape is the series of one /metrics page that a diagnosis reads.
type Scrape struct {
	source string
	series map[seriesKey]sample
}

type seriesKey struct {
	name   string // with "_" for ":", which some exporters replace
	labels string // in order of name
}

type sample struct {
	value  float64
	line   int
	name   string // as written
	worker string // the labels that tell workers apart on a federated page
	engine string // those that tell a worker's engines apart
	role   unit.Role
}

var (
	sampleLine = regexp.MustCompile(`^([A-Za-z_:][\w:]*)[ \t]*(?:\{((?:\s*\w+\s*=\s*"(?:[^"\\]|\\.)*"\s*,?)*)\s*\}|[ \t])[ \t]*(\S+)(?:[ \t]+[-+\d.eE]+)?(?:[ \t]+#.*)?$`)
	labelPair  = regexp.MustCompile(`(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"`)
)

const howToScrape = "metrics are the text of a worker's /metrics page; SGLang serves it with --enable-metrics"

// Parse reads Prometheus or OpenMetrics text.
func Parse(name string, source io.Reader) (*Scrape, error) {
	lines, err := stream.Open(name, source)
	if err != nil {
		return nil, finding.WithHint(err, howToScrape)
	}
	scrape, isMetrics, size := &Scrape{source: name, series: map[seriesKey]sample{}}, false, unit.Bytes(0)
	for number := 1; ; number++ {
		line, more, err := lines.Next()
		size += unit.Bytes(len(line) + 1)
		switch {
		case errors.Is(err, io.EOF):
			return scrape, scrape.check(isMetrics)
		case err != nil:
			return nil, fmt.Errorf("reading %s: %w", name, err)
		case more:
			return nil, finding.WithHint(fmt.Errorf("%s:%d is too long for a line of metrics", name, number), howToScrape)
		case size > maxScrape || len(scrape.series) > maxSeries:
			return nil, fmt.Errorf("%s is larger than the limit of %s or %d series", name, maxScrape, maxSeries)
		}
		line = bytes.Trim(line, " \t\ufeff")
		if !isMetrics && number < 1000 {
			isMetrics = bytes.HasPrefix(line, []byte("# TYPE ")) || sampleLine.Match(line)
		}
		if err := scrape.add(line, number); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, number, err)
		}
	}
}

func (s *Scrape) check(isMetrics bool) error {
	for key := range s.series {
		if key.name != startTime {
			return nil
		}
	}
	if isMetrics {
		return finding.WithHint(fmt.Errorf("%s holds metrics, but none of vLLM, SGLang or NIXL that a diagnosis reads", s.source), howToScrape)
	}
	return finding.WithHint(fmt.Errorf("%s is not Prometheus metrics", s.source), howToScrape)
}

func (s *Scrape) add(line []byte, number int) error {
	end := bytes.IndexAny(line, "{ \t")
	if end < 0 {
		end = len(line)
	}
	name := strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(string(line[:end])), ":", "_"), "ray_")
	if !families[name] {
		return nil
	}
	match := sampleLine.FindStringSubmatch(string(line))
	if match == nil {
		return finding.WithHint(fmt.Errorf("the line for %s is cut short or damaged", line[:end]), "scrape the worker again")
	}
	value, err := strconv.ParseFloat(match[3], 64)
	if err != nil {
		return finding.WithHint(fmt.Errorf("the value of %s is not a number", match[1]), "scrape the worker again")
	}
	if !traffic.Plausible(value) {
		return nil
	}
	found := sample{value: value, line: number, name: match[1]}
	pairs := labelPair.FindAllStringSubmatch(match[2], -1)
	slices.SortFunc(pairs, func(a, b []string) int { return strings.Compare(a[1], b[1]) })
	var labels strings.Builder
	for _, pair := range pairs {
		labels.WriteString(pair[1] + "=" + pair[2] + "\x00")
		switch pair[1] {
		case "pod", "instance":
			found.worker = pair[2]
		case "engine", "dp_rank":
			found.engine = pair[2]
		case "reason", "source":
			if _, differs := knownSeries[name+"/"+pair[2]]; differs {
				name += "/" + pair[2]
			}
		case "engine_type":
			found.role, _ = unit.ParseRole(pair[2]) // "unified" is no role
		}
	}
	if _, wanted := knownSeries[name]; !wanted {
		return nil
	}
	if _, value, labelled := strings.Cut(name, "/"); labelled {
		found.name += "{" + value + "}"
	}
	key := seriesKey{name, labels.String()}
	if first, repeated := s.series[key]; repeated && first.value != value {
		return finding.WithHint(fmt.Errorf("%s repeats line %d with another value", match[1], first.line),
			"keep each scrape in a file of its own, and pass them in order with --interval")
	}
	s.series[key] = found
	return nil
}
