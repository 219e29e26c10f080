// Package logs reads the logs of vLLM, SGLang, NIXL and UCX in one pass and in constant memory.
// Messages are found anywhere in a line, so prefixes and other output on the same line do not matter.
package logs

import (
	"bytes"
	"slices"

	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/worker"
)

// MoreFromUCX has UCX log its version, variables and lanes. On standard output they would stay in a buffer until the worker ends.
const MoreFromUCX = "export UCX_LOG_LEVEL=info UCX_LOG_FILE=stderr"

// A Summary is what one log holds for a diagnosis.
type Summary struct {
	Source string  `json:"source"`
	Lines  int     `json:"lines"`
	Events []Event `json:"events,omitempty"`
	// Configs has the engine's options, and the last list of variables that UCX printed on each host.
	Configs []worker.Worker `json:"sheets,omitempty"`
	// Transfers and Loads are spread evenly over the log.
	Transfers []traffic.Transfers `json:"transfers,omitempty"`
	Loads     []traffic.Load      `json:"loads,omitempty"` // only moments with requests
	Idle      int                 `json:"idle_reports,omitempty"`
	// LastServed is the last line that shows KV arriving.
	LastServed int `json:"last_served_line,omitempty"`
	// Starting is set if no line after the last start shows the worker ready.
	Starting bool `json:"starting,omitempty"`
	// Damage says why the end of the file could not be read.
	Damage string `json:"damage,omitempty"`
}

// Empty reports whether no line was one that a rule reads.
func (s *Summary) Empty() bool {
	return len(s.Events)+len(s.Configs)+len(s.Transfers)+len(s.Loads)+s.Idle == 0
}

// An Event is the first occurrence of a message, and how often it came with the same values. In a flood of one message the
// count is approximate.
type Event struct {
	Kind     engine.Event     `json:"kind"`
	At       finding.Evidence `json:"at"`
	Values   []string         `json:"values,omitempty"`
	Count    int              `json:"count"`
	LastLine int              `json:"last_line,omitempty"`
}

// Value gives one of Values, or "".
func (e Event) Value(index int) string {
	if index < len(e.Values) {
		return e.Values[index]
	}
	return ""
}

const (
	// eventsPerMessage bounds the different values that are kept for one wording.
	eventsPerMessage = 16
	// A pattern is tried on its first unsampledLines lines, and then on one in sampleEvery, so that a flood of one message
	// reads fast.
	unsampledLines, sampleEvery = 2000, 257
	// messageRadius is how many bytes around its substring a message is looked for.
	messageRadius = 1024
)

// A lineParser reads figures or settings from the lines that hold its substring.
type lineParser struct {
	substring string
	read      func(s *scanner, line []byte, at int)
}

// lineMatcher has the substrings of lineParsers, then those of knownMessages, then promptMarkers.
var lineMatcher = func() *matcher {
	var all []string
	for _, form := range lineParsers {
		all = append(all, form.substring)
	}
	for _, form := range knownMessages {
		all = append(all, form.Substring)
	}
	return newMatcher(append(all, promptMarkers...))
}()

type scanner struct {
	Summary
	redactor *redact.Redactor

	hits      []hit
	plain     []byte  // the line without its colour codes
	tries     []int   // by substring
	kept      [][]int // by known message, the indexes in Events
	options   worker.Worker
	hosts     []string // of the UCX lines in Configs
	transfers downsampled[traffic.Transfers]
	loads     downsampled[traffic.Load]
	backlog   bool // the last transfers that vLLM reported took longer than its report interval

	batches, batchesFrom int // see countPrefillBatch

	failures
	selfConfig float64 // see selfLanes

	private       bool            // a prompt has begun on the line at hand
	unfinished    bool            // the line at hand goes on in the next piece
	costly        int             // start-up lines that were parsed
	dumps         map[string]bool // of arguments, that were parsed
	argumentBytes int
	lastList      [2]string // the host and the variables of the last UCX line
}

func newScanner(source string, r *redact.Redactor) *scanner {
	return &scanner{
		Summary:  Summary{Source: source},
		redactor: r,
		failures: failures{shapes: map[string]int{}, frames: map[string]frameKind{}},
		dumps:    map[string]bool{},
		tries:    make([]int, len(lineMatcher.substrings)),
		kept:     make([][]int, len(knownMessages)),
		options:  worker.Worker{Source: source, Origin: worker.Log},
	}
}

func (s *scanner) scan(line []byte) {
	if bytes.IndexByte(line, escape) >= 0 {
		s.plain = stripColours(s.plain[:0], line)
		line = s.plain
	}
	if s.hits = lineMatcher.find(s.hits[:0], line); len(s.hits) == 0 && !s.watching() {
		return
	}
	inner, wrapped := unwrapJSON(line)
	if !wrapped {
		s.message(line)
		return
	}
	// A structured logger puts a whole traceback in one record.
	for part := range bytes.SplitSeq(stripColours(nil, inner), []byte("\n")) {
		if s.hits = lineMatcher.find(s.hits[:0], part); !s.private {
			s.message(part)
		}
	}
}

// message reads one line, whose matches are in s.hits.
func (s *scanner) message(line []byte) {
	firstEvent, firstPrompt := len(lineParsers), len(lineParsers)+len(knownMessages)
	for _, h := range s.hits {
		if h.substring >= firstPrompt && h.at < len(line) {
			line, s.private = line[:h.at], true
		}
	}
	s.explained, s.unread = false, nil
	for _, h := range s.hits {
		switch {
		case h.at+len(lineMatcher.substrings[h.substring]) > len(line):
		case h.substring >= firstEvent:
			s.event(h, line)
		default:
			lineParsers[h.substring].read(s, line, h.at)
		}
	}
	s.endLine(line)
}

// sample limits the costly work on a message that floods the log. It gives the number of lines that this one stands for,
// or 0 if it is to be skipped.
func (s *scanner) sample(substring int) int {
	switch s.tries[substring]++; {
	case s.tries[substring] <= unsampledLines:
		return 1
	case s.tries[substring]%sampleEvery == 0:
		return sampleEvery
	}
	return 0
}

func (s *scanner) event(h hit, line []byte) {
	index := h.substring - len(lineParsers)
	form, quote := knownMessages[index], line[h.at:]
	var values []string
	if s.stopping() && slices.Contains(causedByShutdown, form.Event) {
		return
	}
	if form.Event == Lanes && bytes.HasSuffix(line[:h.at], []byte("intra")) && laneConfig(quote) == s.selfConfig {
		return
	}
	standsFor := 1
	if form.Pattern != nil {
		if standsFor = s.sample(h.substring); standsFor == 0 {
			// In a flood, a skipped line is assumed to match as the earlier ones did.
			s.explained = s.explained || (len(s.kept[index]) > 0 && explainsItsLine(form.Event))
			return
		}
		match := form.Pattern().FindSubmatch(line[max(h.at-messageRadius, 0):min(h.at+messageRadius, len(line))])
		if match == nil {
			return
		}
		quote = match[0]
		for _, group := range match[1:] {
			values = append(values, s.redactor.Text(string(group)))
		}
	}
	if s.takesAsFailure(form.Event, quote) {
		return
	}
	for _, kept := range s.kept[index] {
		if event := &s.Events[kept]; slices.Equal(event.Values, values) {
			event.Count, event.LastLine = event.Count+standsFor, s.Lines
			return
		}
	}
	if len(s.kept[index]) < eventsPerMessage {
		s.kept[index] = append(s.kept[index], len(s.Events))
		s.Events = append(s.Events, Event{Kind: form.Event, At: s.quote(quote), Values: values, Count: 1, LastLine: s.Lines})
	}
}

func (s *scanner) quote(text []byte) finding.Evidence {
	text, _, _ = bytes.Cut(text, []byte("\r"))
	return finding.Evidence{Source: s.Source, Line: s.Lines, Text: s.redactor.Text(string(bytes.TrimSpace(text)))}
}

func (s *scanner) finish() *Summary {
	s.endLog()
	if len(s.options.Options) > 0 || s.options.Engine != "" {
		s.Configs = append(s.Configs, s.options)
	}
	s.Transfers, s.Loads = s.transfers.items, s.loads.items
	return &s.Summary
}

// keptSamples bounds a downsampled series. It must be even.
const keptSamples = 64

// downsampled keeps an evenly spaced sample of a series whose length is not known beforehand.
type downsampled[T any] struct {
	items       []T
	seen, shift int
}

// skipsNext reports whether the next item is to be skipped, and if so counts it.
func (t *downsampled[T]) skipsNext() bool {
	if t.seen&(1<<t.shift-1) == 0 {
		return false
	}
	t.seen++
	return true
}

// add calls build only if the item is to be kept.
func (t *downsampled[T]) add(build func() T) {
	if t.skipsNext() {
		return
	}
	t.seen++
	if len(t.items) == keptSamples {
		for i := range keptSamples / 2 {
			t.items[i] = t.items[2*i]
		}
		t.items, t.shift = t.items[:keptSamples/2], t.shift+1
	}
	t.items = append(t.items, build())
}
