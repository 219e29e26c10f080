package logs

import (
	"bytes"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
)

// failures is what the scanner knows of crashes, and of errors that have no message of their own.
type failures struct {
	// The state of the current line.
	explained bool   // a known message matches it
	unread    []byte // the error on it, which is kept unless the line is explained

	explainedAt int // the last line that a message accounted for
	stoppedAt   int // the last line that tells the worker to shut down, or 0 once that is over
	aliveAt     int // the last line of this run on which it reported its load

	shapes  map[string]int // by an error's kind and its text without numbers, its index in Events
	perKind [2]int         // how many errors and how many crashes are kept
	shape   []byte

	trace          traceback
	threadFailedAt int // the last line on which Python said that an exception would not end the process
	frames         map[string]frameKind
	chainedAt      int                // the last line that links two tracebacks
	crashedAt      int                // the last line of a crash
	suspects       []finding.Evidence // exceptions that count as crashes unless the worker is seen to go on
	onlyImports    bool               // all suspects are failed imports
}

// causedByShutdown are the events that mean nothing once a worker was told to stop.
var causedByShutdown = []engine.Event{engine.Crash, engine.Stall, engine.UnreadError, engine.PeerLost, engine.TransferFailed, ArmingCUDA}

// explainsItsLine is false for the events that only describe the setup or a stack, or that catch any error.
func explainsItsLine(kind engine.Event) bool {
	switch kind {
	case engine.UnreadError, engine.UsesMooncake, engine.LocalRemoteHost, engine.UnequalTP, MooncakeTCP, MooncakeRDMA, AddingPeer, ArmingCUDA, MissingTransport:
		return false
	}
	return true
}

// takesAsFailure updates the state of crashes and shutdowns for an event. It reports true if that is all that is to be
// kept of the event.
func (s *scanner) takesAsFailure(kind engine.Event, quote []byte) bool {
	s.explained = s.explained || explainsItsLine(kind)
	switch kind {
	case engine.Harmless:
	case engine.Shutdown:
		s.stoppedAt = s.Lines
	case engine.UnreadError:
		s.unread = quote
	case engine.Crash:
		// One line can hold several of the wordings.
		if s.crashedAt != s.Lines {
			s.crash(quote)
		}
	case engine.Stall:
		s.suspect(quote, s.Lines, false)
	case engine.KVReceived:
		s.served()
		return false
	case engine.UCXBackend:
		s.started()
		return false
	default:
		return false
	}
	return true
}

func (s *scanner) crash(text []byte) {
	s.confirmSuspects()
	s.crashedAt = s.Lines
	s.keepFailure(engine.Crash, text, s.Lines)
}

func (s *scanner) stopping() bool { return s.stoppedAt > 0 }

// longestDrain is how many lines of work may follow a shutdown. Anything later is from another worker in the same log.
const longestDrain = 200

// alive handles a line that only a serving worker logs.
func (s *scanner) alive() {
	s.Starting = false
	if s.aliveAt, s.suspects = s.Lines, s.suspects[:0]; s.Lines-s.stoppedAt > longestDrain {
		s.stoppedAt = 0
	}
}

func (s *scanner) ready([]byte, int) { s.Starting, s.suspects = false, s.suspects[:0] }

func (s *scanner) served() {
	s.alive()
	s.LastServed = s.Lines
}

// started handles a line of a worker's start-up. If the worker had been serving, it did not survive the exceptions before
// this line.
func (s *scanner) started() {
	if s.aliveAt > 0 {
		s.confirmSuspects()
	}
	s.Starting, s.aliveAt, s.stoppedAt, s.suspects = true, 0, 0, s.suspects[:0]
}

func (s *scanner) suspect(text []byte, line int, isImport bool) {
	if len(s.suspects) < failuresPerKind {
		s.onlyImports = isImport && (s.onlyImports || len(s.suspects) == 0)
		s.suspects = append(s.suspects, finding.Evidence{Line: line, Text: string(text)})
	}
}

func (s *scanner) confirmSuspects() {
	for _, suspect := range s.suspects {
		s.keepFailure(engine.Crash, []byte(suspect.Text), suspect.Line)
	}
	s.suspects = s.suspects[:0]
}

// watching reports whether every line has to be read, and not only those that hold a known substring.
func (s *scanner) watching() bool { return s.trace.open || len(s.suspects) > 0 }

// signsOfLife are too common to search every line for. They are looked for only after an exception.
var signsOfLife = [][]byte{[]byte(`HTTP/1.1" 2`), []byte(`HTTP/1.1" 4`)}

// showsLife is false for a scrape, which the API server answers after its engine has died.
func showsLife(line []byte) bool {
	return containsAny(line, signsOfLife) && !bytes.Contains(line, []byte(" /metrics"))
}

func containsAny(line []byte, parts [][]byte) bool {
	return slices.ContainsFunc(parts, func(part []byte) bool { return bytes.Contains(line, part) })
}

func (s *scanner) endLine(line []byte) {
	if s.explained {
		s.explainedAt = s.Lines
	}
	if s.trace.open && s.followTraceback(line) {
		return
	}
	if len(s.suspects) > 0 && (showsLife(line) || (s.onlyImports && bytes.Contains(line, []byte("INFO")))) {
		s.suspects = s.suspects[:0]
	}
	if s.unread != nil && !s.explained && !s.stopping() {
		s.keepFailure(engine.UnreadError, s.unread, s.Lines)
	}
}

func (s *scanner) endLog() {
	if s.trace.open && s.Lines > s.trace.start && (!s.trace.headless || s.trace.logged) {
		// If a known error announced the traceback, report that and not the missing end.
		s.explained = s.explainedAt > 0 && s.explainedAt >= s.trace.start-leadIn
		s.closeTraceback([]byte("a traceback that the log cuts short"), s.trace.start)
	}
	s.confirmSuspects()
}

const (
	// failuresPerKind are enough for a cause and what followed from it.
	failuresPerKind = 6
	// shapeLength is how much of two errors has to agree, apart from their numbers, for them to count as one.
	shapeLength = 48
)

// A phrase in quotes may be a user's text: three words, or any letter outside ASCII, since not every script has spaces.
var quotedPhrase = re(`(^|\W)(?:` + phraseIn(`'`) + `|` + phraseIn(`"`) + `)`)

func phraseIn(quote string) string {
	return strings.ReplaceAll(`Q(?:[^Q\s]*(?:\s+[^Q\s]+){2,}\s*|[^Q]*[^[:ascii:]][^Q]*)(?:Q|$)`, "Q", quote)
}

// keepFailure records an error, or counts it with an earlier one that differs only in its numbers.
func (s *scanner) keepFailure(kind engine.Event, text []byte, line int) {
	s.shape = append(s.shape[:0], kind...)
	for _, c := range text[:min(len(text), messageRadius)] {
		if isHex := (c >= '0' && c <= '9') || (c >= 'a' && c <= 'f'); !isHex && len(s.shape) < len(kind)+shapeLength {
			s.shape = append(s.shape, c)
		}
	}
	kept := &s.perKind[0]
	if kind == engine.Crash {
		kept = &s.perKind[1]
	}
	if index, seen := s.shapes[string(s.shape)]; seen {
		s.Events[index].Count, s.Events[index].LastLine = s.Events[index].Count+1, line
	} else if *kept < failuresPerKind {
		at := s.quote(quotedPhrase.ReplaceAll(text[:min(len(text), 4*messageRadius)], []byte("$1'...'")))
		at.Line, s.shapes[string(s.shape)], *kept = line, len(s.Events), *kept+1
		s.Events = append(s.Events, Event{Kind: kind, At: at, Count: 1, LastLine: line})
	}
}

// sourceParsers read the lines that KV transfer code logs under the name of its source file.
func sourceParsers() []lineParser {
	names := librarySources
	for _, e := range engine.All() {
		names = slices.Concat(names, e.Sources)
	}
	forms := make([]lineParser, len(names))
	for i, name := range names {
		forms[i] = lineParser{name, (*scanner).sourceLine}
	}
	return forms
}

// levelReach is how far before the name of a file its line's level stands.
const levelReach = 72

func (s *scanner) sourceLine(line []byte, at int) {
	before := line[max(at-levelReach, 0):at]
	level := glogLevel(before)
	if level == 0 && bytes.Contains(before, []byte("ERROR ")) {
		level = 'E'
	}
	if level == 0 {
		return
	}
	start := bytes.LastIndexAny(line[:at+1], " [") + 1
	text := line[start:]
	// Its place is "file:line]", or "module.function:" after the level in Dynamo's form.
	place, message, _ := bytes.Cut(text, []byte(" "))
	inDynamo := bytes.HasSuffix(place, []byte(":")) && bytes.HasSuffix(line[:start], []byte("ERROR "))
	if (!inDynamo && !bytes.HasSuffix(place, []byte("]"))) || len(bytes.TrimSpace(message)) == 0 {
		return
	}
	if level == 'F' && !s.stopping() {
		s.takesAsFailure(engine.Crash, text)
	} else if s.unread == nil {
		s.unread = text
	}
}

// glogLevel finds the E or F of a prefix such as "E0304 05:06:07" or "F20260304 05:06:07". It is 0 for any other.
func glogLevel(prefix []byte) byte {
	for clock := bytes.IndexByte(prefix, ':'); clock >= 0; clock = bytes.IndexByte(prefix, ':') {
		if date := bytes.TrimSuffix(prefix[:max(clock-2, 0)], []byte(" ")); len(date) == clock-3 {
			head := bytes.TrimRight(date, "0123456789")
			if digits := len(date) - len(head); len(head) > 0 && (digits == 4 || digits == 8) && (head[len(head)-1] == 'E' || head[len(head)-1] == 'F') {
				return head[len(head)-1]
			}
		}
		prefix = prefix[clock+1:]
	}
	return 0
}
