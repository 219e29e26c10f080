package envfile

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/textfile"
)

// An Assignment is an Entry with its place in the text, for an editor.
type Assignment struct {
	Entry
	Start, ValueStart, End int  // the bytes of NAME=value, and where the value starts, quotes included
	Exported               bool // the line starts with export or declare
}

var (
	keyword = regexp.MustCompile(`^(?:export|(?:declare|typeset)(?:[ \t]+-[-A-Za-z]+)+)[ \t]+`)
	// Names in the output of env are not all a shell's: Kubernetes allows dots and dashes, and bash ends functions with %%.
	nameAndSign = regexp.MustCompile(`^([A-Za-z_][\w.%-]*)([ \t]*)=`)
	nextName    = regexp.MustCompile(`^(?:[ \t]|\\\r?\n)+[A-Za-z_]\w*=`)
	nextCommand = regexp.MustCompile(`^[ \t]*(?:;|&&)[ \t]*`)
	lineComment = regexp.MustCompile(`[ \t]#`)
	// What env files hold beside assignments: names that pass through, and a script's preamble.
	harmless = regexp.MustCompile(`^(?:#|set [-+]|[A-Za-z_]\w*[ \t]*(?:#.*)?$|$)`)
)

// Scan finds the assignments in UTF-8 text with LF or CRLF line ends.
func Scan(name, text string) ([]Assignment, error) {
	s := scanner{text: text, line: 1}
	for s.at < len(text) {
		if err := s.scanLine(); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, s.line, err)
		}
	}
	if err := s.judgeStrays(name); err != nil {
		return nil, err
	}
	return s.found, nil
}

type scanner struct {
	text        string
	at, lineEnd int
	line        int
	found       []Assignment
	strays      []finding.Evidence // lines that are no assignment
	bareNames   int
}

func (s *scanner) advance(to int) {
	s.line += strings.Count(s.text[s.at:to], "\n")
	s.at = to
}

// rest is what remains of the line.
func (s *scanner) rest() string {
	if s.lineEnd <= s.at {
		s.lineEnd = len(s.text)
		if length := strings.IndexByte(s.text[s.at:], '\n'); length >= 0 {
			s.lineEnd = s.at + length
		}
	}
	return strings.TrimSuffix(s.text[s.at:s.lineEnd], "\r")
}

func (s *scanner) skip(pattern *regexp.Regexp) bool {
	match := pattern.FindString(s.text[s.at:])
	s.advance(s.at + len(match))
	return match != ""
}

var blanks = regexp.MustCompile(`^(?:[ \t\x{a0}\x{feff}]|\\\r?\n)+`)

func (s *scanner) scanLine() error {
	s.skip(blanks)
	exported := s.skip(keyword)
	s.skip(blanks)
	if line := s.rest(); !nameAndSign.MatchString(line) {
		if !harmless.MatchString(line) {
			s.strays = append(s.strays, finding.Evidence{Line: s.line, Text: line})
		} else if ValidName(line) {
			s.bareNames++
		}
	}
	for nameAndSign.MatchString(s.rest()) {
		if err := s.scanAssignment(exported); err != nil {
			return err
		}
		if s.skip(nextCommand) {
			exported = s.skip(keyword)
		}
		s.skip(blanks)
	}
	s.rest()
	s.advance(min(s.lineEnd+1, len(s.text)))
	return nil
}

func (s *scanner) scanAssignment(exported bool) error {
	match := nameAndSign.FindStringSubmatch(s.rest())
	a := Assignment{Entry: Entry{Name: match[1], Line: s.line}, Start: s.at, Exported: exported}
	s.at += len(match[0])
	if trimmed := strings.TrimLeft(s.rest(), " \t"); trimmed != "" && trimmed[0] != '#' && (!exported || match[2] != "") {
		s.at += len(s.rest()) - len(trimmed)
	}
	a.ValueStart = s.at
	line := s.rest()
	quoted := strings.HasPrefix(line, `"`) || strings.HasPrefix(line, `'`) || strings.HasPrefix(line, `$'`)
	value, length, closed := "", 0, false
	asShell := exported || (transferName.MatchString(a.Name) && leadsCommand(line))
	if asShell {
		value, length, closed = shell.FirstWord(s.text[s.at:])
	} else if quoted {
		// Only the opening quotation may span lines: a later quote is as likely to be plain text from env.
		_, size := shell.Quotation(s.text[s.at:])
		end := s.lineEnd
		if s.at+size > end {
			end, _ = textfile.LineEnd(s.text, s.at+size)
		}
		value, length, closed = shell.FirstWord(s.text[s.at:end])
	}
	switch {
	case closed && (asShell || endsValue(s.text[s.at+length:])):
		a.Value = value
	case !closed && (exported || (quoted && (strings.HasPrefix(a.Name, "UCX_") || !strings.Contains(line[1:], line[:1])))):
		return fmt.Errorf("the value of %s opens a quote that is never closed", a.Name)
	default:
		a.Value = bareValue(line)
		length = len(a.Value)
	}
	s.advance(s.at + length)
	a.End = s.at
	s.found = append(s.found, a)
	return nil
}

var valueEnd = regexp.MustCompile(`^[ \t]*(?:$|[\r\n#;]|&&)`)

func endsValue(after string) bool { return valueEnd.MatchString(after) || nextName.MatchString(after) }

// transferPrefix starts the names whose values hold no space outside quotes or JSON.
const transferPrefix = `(?:UCX|NIXL|VLLM_NIXL|SGLANG_DISAGGREGATION)_`

var (
	transferName       = regexp.MustCompile(`^` + transferPrefix)
	transferAssignment = regexp.MustCompile(`\b` + transferPrefix + `\w*=`)
	// Such a name further along the line starts a second assignment, as in a pasted command.
	bareEnd     = regexp.MustCompile(lineComment.String() + `|[ \t]` + transferPrefix + `\w+=|[ \t]\\$`)
	commandRest = regexp.MustCompile(`^[ \t]*&&|^;[ \t]|^[ \t]+(?:[A-Za-z_]\w*=|[.~]*/|"?\$|` +
		`(?:vllm|sglang|python[\d.]*|uv|exec|env|nohup|numactl|taskset|bash|sh)[ \t])`)
)

// leadsCommand reports whether the first word of line is a value that more of a shell command follows.
func leadsCommand(line string) bool {
	// Looking no further than the next such name keeps a long line of assignments linear.
	if next := transferAssignment.FindStringIndex(line); next != nil {
		line = line[:next[1]]
	}
	_, length, closed := shell.FirstWord(line)
	return closed && length > 0 && line[0] != '{' && commandRest.MatchString(line[length:])
}

// bareValue runs to the end of the line, spaces and inner quotes included, as in dotenv and the output of env.
func bareValue(line string) string {
	if end := bareEnd.FindStringIndex(line); end != nil {
		line = line[:end[0]]
	}
	return strings.TrimRight(line, " \t\u00a0")
}

// Stray lines that give a file's kind away.
var otherKinds = []struct {
	sign *regexp.Regexp
	kind string
}{
	{regexp.MustCompile(`[\x00-\x08\x0e-\x1a]`), "a binary file"},
	{regexp.MustCompile(`^(?:[{\[]\s*$|\[?\{\s*")`), "JSON"},
	{regexp.MustCompile(`^[a-z_:]+(?:\{.*\})? [-+\d.eE]+$`), "Prometheus metrics"},
	{regexp.MustCompile(`\b(?:INFO|WARN|WARNING|ERROR|DEBUG)\b|\d\d:\d\d:\d\d`), "a log"},
	{regexp.MustCompile(`^(?:---|- \S|[\w.-]+:(?: |$))`), "YAML"},
}

// A stray line that was meant to set a variable that matters.
var lostSetting = regexp.MustCompile(`^\W*(?:(?:ENV|env|-e|--env|setenv|set|sudo|[Ee][Xx][Pp][Oo][Rr][Tt])\s+)*\W*(?:UCX|NIXL)_\w+["']?(?:\s*[=:]|\s+\S+$)`)

// judgeStrays accepts a few lines that are not assignments, since env prints a value of several lines as it is.
func (s *scanner) judgeStrays(name string) error {
	if len(s.strays) == 0 {
		if len(s.found) == 0 && s.bareNames > 0 {
			return finding.WithHint(fmt.Errorf("%s holds names, but no NAME=value line", name), howToCapture)
		}
		return nil
	}
	first := s.strays[0]
	if len(s.found) == 0 || (first.Line < s.found[0].Line && len(s.strays) > len(s.found)) {
		for _, other := range otherKinds {
			if other.sign.MatchString(first.Text) {
				return finding.WithHint(fmt.Errorf("%s looks like %s, not an env file", name, other.kind), howToCapture)
			}
		}
	}
	for _, stray := range s.strays {
		if len(s.found) == 0 || lostSetting.MatchString(stray.Text) {
			// The line is not quoted, since it may hold a secret.
			return finding.WithHint(fmt.Errorf("%s:%d: this is not a NAME=value line", name, stray.Line), howToCapture)
		}
	}
	return nil
}
