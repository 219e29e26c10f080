package deploy

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// A ledger records what kvtune did to a file, so that a later run can revert that and nothing else. It is stored in the
// file, as a few comment lines for each scope. A comment on each variable's own line would not work: a flow list cannot
// hold one, and in a dstack command it would comment out everything joined after it.
type ledger struct {
	owned     map[entry]bool
	originals map[slot]originalValue
	// olderRX is the RX segment that workers may still run with, until --stage tx says that none does. It is zero where no step waits.
	olderRX unit.Bytes
}

// An entry is a variable that kvtune manages in one scope. Its name is in lower case, so that a search for the variable
// finds only the lines that set it.
type entry struct {
	scope scope
	name  string
}

// A scope is a role, or the env that the roles have in common.
type scope string

const bothRoles scope = "both roles"

// A slot identifies one definition of an entry's variable. It stays the same through kvtune's edits, and through the
// user's edits to other workers.
type slot struct {
	entry
	where string
}

// An originalValue is the user's own value, which is restored when kvtune's is reverted.
type originalValue struct {
	value    string
	written  string // with its quotes; "" where it had none
	computed bool
}

// emptyEnv is the name under which the ledger records an env that was there with nothing in it.
const emptyEnv = "env"

func (w *Server) emptyEnvSlot(common bool) slot {
	if common {
		return slot{entry{bothRoles, emptyEnv}, w.common.label}
	}
	return slot{entry{scope(w.Role), emptyEnv}, w.label}
}

func entryOf(s scope, name string) entry { return entry{s, strings.ToLower(name)} }

func (s *setting) entry(role unit.Role) entry {
	if s.common {
		return entryOf(bothRoles, s.Name)
	}
	return entryOf(scope(role), s.Name)
}

// slot numbers conditional definitions separately. kvtune adds a definition only where all others are conditional, so
// adding one renumbers none.
func (w *Server) slot(s *setting) slot {
	where, settings := w.label, w.settings
	if s.common {
		where, settings = w.common.label, w.common.settings
	}
	if s.Conditional() {
		where += " (conditional)"
	}
	earlier := 0
	for _, other := range settings[:slices.Index(settings, s)] {
		if other.Name == s.Name && other.Conditional() == s.Conditional() && other.place != nil {
			earlier++
		}
	}
	return slot{s.entry(w.Role), numbered(where, ", definition", earlier)}
}

func numbered(name, what string, earlier int) string {
	if earlier == 0 {
		return name
	}
	return fmt.Sprintf("%s%s %d", name, what, earlier+1)
}

// label gives each worker and each common env a name that no other in the file has.
func (f *File) label() {
	workers, commons := map[[2]string]int{}, 0
	for _, w := range f.Servers {
		name := w.Name
		if f.yaml == nil {
			name = "this file" // which may be renamed
		}
		key := [2]string{string(w.Role), name}
		w.label = numbered(name, ", worker", workers[key])
		workers[key]++
		if w.common != nil && w.common.label == "" {
			w.common.label = numbered("the shared env", "", commons)
			commons++
		}
	}
}

// manages reports whether kvtune may revert or remove s. A variable that is passed through from outside is always the
// user's.
func (l ledger) manages(w *Server, s *setting) bool {
	return s.place != nil && !s.passedThrough && l.owned[s.entry(w.Role)]
}

// original is the definition as the user had it. It is nil where kvtune added it.
func (l ledger) original(w *Server, s *setting) *originalValue {
	if s.place == nil {
		return &originalValue{value: s.Value, computed: s.Unknown}
	}
	var original *originalValue
	if l.manages(w, s) {
		if recorded, replaced := l.originals[w.slot(s)]; replaced {
			original = &recorded
		}
		// Keys that the user has put into a JSON value since then make all of it theirs.
		if maps.Equal(foreignKeys(s.Name, s.Value), foreignKeys(s.Name, cmp.Or(original, &originalValue{}).value)) {
			return original
		}
	}
	return &originalValue{s.Value, s.place.written(), s.Unknown}
}

func (l ledger) hasForSomeRole(name string) bool {
	return l.owned[entryOf(scope(unit.Prefill), name)] || l.owned[entryOf(scope(unit.Decode), name)]
}

const quotedText = `"(?:[^"\\\n]|\\.)*"`

var (
	markLine     = regexp.MustCompile(`(?m)^[ \t]*(# kvtune (manages|replaced|awaits --stage tx) for (prefill|decode|both roles):(.*?))[ \t]*\r?$`)
	replacedMark = regexp.MustCompile(`^ (\w+) in (` + quotedText + `) was (` + quotedText + `)(?:, written (` + quotedText + `))?(, computed)?$`)
)

const awaitsMark = " older workers have an RX segment of "

func readLedger(path, text string) (ledger, error) {
	l := ledger{owned: map[entry]bool{}, originals: map[slot]originalValue{}}
	for _, match := range marksIn(text) {
		kind, s, rest := text[match[4]:match[5]], scope(text[match[6]:match[7]]), text[match[8]:match[9]]
		if !l.read(kind, s, rest) {
			return l, fmt.Errorf("%s:%d: this comment of kvtune's is damaged; restore it, or delete the line", path, 1+strings.Count(text[:match[0]], "\n"))
		}
	}
	return l, nil
}

// marksIn gives the indexes of markLine's groups. It looks only at the lines that can match, since a file can be large.
func marksIn(text string) (matches [][]int) {
	at := 0
	for line := range strings.Lines(text) {
		if strings.Contains(line, "# kvtune ") {
			if match := markLine.FindStringSubmatchIndex(line); match != nil {
				for i := range match {
					match[i] += at
				}
				matches = append(matches, match)
			}
		}
		at += len(line)
	}
	return matches
}

func (l *ledger) read(kind string, s scope, rest string) bool {
	switch kind {
	case "manages":
		for name := range strings.FieldsSeq(rest) {
			if !redact.IsSecretName(name) { // never removed, since this file may hold the only copy of the secret
				l.owned[entryOf(s, name)] = true
			}
		}
		return true
	case "replaced":
		parts := replacedMark.FindStringSubmatch(rest)
		if parts == nil {
			return false
		}
		where, whereErr := strconv.Unquote(parts[2])
		value, valueErr := strconv.Unquote(parts[3])
		written, writtenErr := strconv.Unquote(cmp.Or(parts[4], `""`))
		l.originals[slot{entryOf(s, parts[1]), where}] = originalValue{value, written, parts[5] != ""}
		return cmp.Or(whereErr, valueErr, writtenErr) == nil
	}
	size, err := ucxenv.ParseSize(strings.TrimPrefix(rest, awaitsMark))
	l.olderRX = min(cmp.Or(l.olderRX, size), size)
	return err == nil
}

// comments are the lines for one scope. It has none without an entry.
func (l ledger) comments(s scope) []string {
	var names, replaced []string
	for e := range l.owned {
		if e.scope == s {
			names = append(names, e.name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	for at, original := range l.originals {
		if at.scope != s || (!l.owned[at.entry] && at.name != emptyEnv) {
			continue
		}
		line := fmt.Sprintf("# kvtune replaced for %s: %s in %q was %q", s, at.name, at.where, original.value)
		if original.written != "" {
			line += fmt.Sprintf(", written %q", original.written)
		}
		if original.computed {
			line += ", computed"
		}
		replaced = append(replaced, line)
	}
	slices.Sort(names)
	slices.Sort(replaced)
	lines := append([]string{fmt.Sprintf("# kvtune manages for %s: %s", s, strings.Join(names, " "))}, replaced...)
	if l.olderRX > 0 && (l.owned[entryOf(s, ucxenv.RXSegSize)] || l.owned[entryOf(s, ucxenv.TXSegSize)]) {
		lines = append(lines, fmt.Sprintf("# kvtune awaits --stage tx for %s:%s%s", s, awaitsMark, ucxenv.FormatSize(l.olderRX)))
	}
	return lines
}

// record gives the splices that write l into f's comments. A scope that has none yet gets them above its first variable.
func (l ledger) record(f *File) []textfile.Splice {
	text := f.text
	commentsAt := func(s scope, start int) (lines, indent, lineBreak string) {
		_, lineBreak = textfile.LineEnd(text, start)
		indent = text[start : len(text)-len(strings.TrimLeft(text[start:], " \t"))]
		return strings.Join(l.comments(s), lineBreak+indent), indent, lineBreak
	}
	var splices []textfile.Splice
	placed, goneStart, goneEnd := map[scope]bool{}, 0, 0
	for _, match := range marksIn(text) {
		s, lines := scope(text[match[6]:match[7]]), ""
		if !placed[s] {
			lines, _, _ = commentsAt(s, match[0])
		}
		if placed[s] = true; lines != "" {
			splices = append(splices, textfile.Splice{Start: match[2], End: match[3], Text: lines})
		} else {
			if match[0] != goneEnd+len("\n") || len(splices) == 0 || splices[len(splices)-1].Text != "" {
				goneStart, splices = match[0], append(splices, textfile.Splice{})
			}
			// Adjacent lines are deleted in one splice, or at the start or end of a file a line break would be left.
			goneEnd, splices[len(splices)-1] = match[1], textfile.DeleteLines(text, goneStart, match[3])
		}
	}
	starts := lineStarts(text)
	for _, w := range f.Servers {
		for _, setting := range w.all() {
			if s := setting.entry(w.Role).scope; !placed[s] && l.manages(w, setting) {
				start := starts[min(setting.keyLine, len(starts))-1]
				lines, indent, lineBreak := commentsAt(s, start)
				splices, placed[s] = append(splices, textfile.Splice{Start: start, End: start, Text: indent + lines + lineBreak}), true
			}
		}
	}
	return splices
}
