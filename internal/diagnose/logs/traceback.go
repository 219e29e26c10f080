package logs

import (
	"bytes"
	"slices"

	"github.com/kvtune/kvtune/internal/engine"
)

// A traceback is one of Python's, while its lines are read.
type traceback struct {
	open             bool
	start, lastFrame int  // lines
	margin           int  // the width of the logger's prefix
	headless         bool // the log lacks its first line, so it may be only a stack

	chained  bool // it was raised while the one before it was handled
	fatal    bool // it follows a line that says that the process is ending
	mild     bool // it was logged as a warning or less
	logged   bool // it was logged as an error, and so was caught
	inThread bool // it ended only a thread, a destructor or a call to log
	transfer bool // it passes through code that moves KV
	request  bool // it passes through the handler of one request, or a test or benchmark that shares the log
}

const (
	// longestGap is how many lines, of source and of other processes, may follow a frame within its traceback.
	longestGap = 100
	// leadIn is how many lines may part a traceback from the line that announces it.
	leadIn = 2
)

func words(list string) [][]byte { return bytes.Fields([]byte(list)) }

var (
	mildLevels   = words("WARN INFO DEBUG")
	transferCode = words("nixl mooncake kv_transfer kv_connector /disaggregation/ transfer_channel transceiver")
	requestCode  = words("/starlette/ /uvicorn/protocols/ /fastapi/ /aiohttp/web serving_ /serving.py chat_utils.py tokenizer_manager.py " +
		"/dynamo/vllm/handlers.py /request_handlers/ /unittest/ /_pytest/ /sglang/test/ /bench_serving.py /benchmarks/")
	exceptionEnds = words("Error Exception Exit Disconnect Timeout Again Interrupt Iteration .Empty .Full Expired Failure")
	// What a client that leaves, or a normal exit, raises.
	harmlessExceptions = words("CancelledError ClientDisconnect GeneratorExit SystemExit")
	failedImports      = words("ImportError ModuleNotFoundError")
)

func (s *scanner) openTraceback(line []byte, at int) {
	// The ranks of a worker fail together, and their lines mingle.
	if s.trace.open && s.Lines-s.trace.start <= leadIn {
		return
	}
	follows := func(earlier int) bool { return earlier > 0 && s.Lines-earlier <= leadIn }
	s.trace = traceback{
		open: true, start: s.Lines, lastFrame: s.Lines, margin: at, chained: follows(s.chainedAt), fatal: follows(s.crashedAt), mild: containsAny(line[:at], mildLevels),
		inThread: follows(s.threadFailedAt), logged: bytes.Contains(line[:at], []byte("ERROR")),
	}
}

// contained records a line that announces an exception which the process survives.
func (s *scanner) contained([]byte, int) { s.threadFailedAt = s.Lines }

// frame opens a traceback in an excerpt that starts after its first line.
func (s *scanner) frame(line []byte, at int) {
	if !s.trace.open && bytes.Contains(line[at:min(at+messageRadius, len(line))], []byte(", in ")) {
		s.openTraceback(line, at)
		s.trace.headless = true
	}
}

// followTraceback reports whether the line may be part of the open traceback.
func (s *scanner) followTraceback(line []byte) bool {
	t := &s.trace
	line = line[:min(len(line), 4*messageRadius)]
	if at := bytes.Index(line, []byte(`  File "`)); at >= 0 {
		t.lastFrame = s.Lines
		kind := s.kindOfFrame(line[at:])
		t.transfer, t.request = t.transfer || kind.transfer, t.request || kind.request
		return true
	}
	if rest := line[min(t.margin, len(line)):]; bytes.HasPrefix(rest, []byte("Traceback (")) ||
		(s.Lines-t.lastFrame <= leadIn && bytes.HasPrefix(rest, []byte("    "))) {
		return true // the first line, or the source of a frame
	}
	if exception := exceptionIn(line); exception != nil {
		s.closeTraceback(exception, s.Lines)
		return true
	}
	// It ended in an exception of some other name, and the worker went on.
	if s.Lines-t.lastFrame > leadIn && (s.aliveAt == s.Lines || showsLife(line)) {
		t.open = false
	}
	t.open = t.open && s.Lines-t.lastFrame < longestGap
	// Source lines are indented, whatever the logger puts before them.
	return bytes.Contains(line, []byte("]   "))
}

type frameKind struct{ transfer, request bool }

// keptFrames bounds the frames whose kind is remembered. A flood of tracebacks repeats the same few.
const keptFrames = 512

func (s *scanner) kindOfFrame(frame []byte) frameKind {
	kind, known := s.frames[string(frame)]
	if known {
		return kind
	}
	// The name of a virtual environment says nothing about the code in it.
	file := frame
	if _, inPackage, installed := bytes.Cut(frame, []byte("-packages")); installed {
		file = inPackage
	}
	if kind = (frameKind{containsAny(file, transferCode), containsAny(file, requestCode)}); len(s.frames) < keptFrames {
		s.frames[string(frame)] = kind
	}
	return kind
}

// exceptionIn gives a line from the name of an exception on, if it is the line that ends a traceback.
func exceptionIn(line []byte) []byte {
	var previous []byte
	for start := 0; start < len(line); {
		word, _, _ := bytes.Cut(line[start:], []byte(" "))
		name, hasMessage := bytes.CutSuffix(word, []byte(":"))
		if (hasMessage || start+len(word) == len(line)) && isExceptionName(name) {
			// A line of source is indented, or has a keyword before the name.
			if indented := start > 0 && len(previous) == 0; indented || slices.Contains([]string{"raise", "except", "from"}, string(previous)) {
				return nil
			}
			return line[start:]
		}
		previous, start = word, start+len(word)+1
	}
	return nil
}

func isExceptionName(word []byte) bool {
	for _, end := range exceptionEnds {
		if len(word) >= len(end) && word[len(word)-len(end)] == end[0] && bytes.HasSuffix(word, end) {
			return !bytes.ContainsAny(word, `()[]'"=`)
		}
	}
	return false
}

func (s *scanner) closeTraceback(exception []byte, line int) {
	t := s.trace
	s.trace.open = false
	name, _, _ := bytes.Cut(exception, []byte(":"))
	isImport := containsAny(name, failedImports)
	switch {
	case s.stopping():
	case t.fatal:
		s.crash(exception)
	// The message of a request's own error may repeat its prompt.
	case containsAny(name, harmlessExceptions), t.request && !bytes.HasSuffix(name, []byte("DeadError")), t.mild && (isImport || !t.transfer):
		// The exception that this one was chained to is harmless too.
		if last := len(s.suspects) - 1; last >= 0 && t.chained {
			s.suspects = s.suspects[:last]
		}
	default:
		if t.transfer && !isImport && !s.explained {
			s.keepFailure(engine.UnreadError, exception, line)
		}
		// An engine fails the one request whose transfer raised, and goes on.
		goesOn := t.mild || t.inThread || (t.logged && (t.transfer || s.explained))
		if !goesOn || (t.inThread && bytes.HasSuffix(name, []byte("OutOfMemoryError"))) {
			s.suspect(exception, line, isImport)
		}
	}
}
