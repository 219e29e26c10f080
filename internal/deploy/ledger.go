package deploy

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
)

// A ledger is what kvtune wrote in a file, so that a later run can take back its own variables and no others.
// It is kept as one comment line for each scope: a comment on each variable's line could not stand in a flow
// list, and in a dstack command it would hide all that is joined after it.
type ledger map[entry]bool

// An entry's name is in lower case, so that a search for a variable finds only the lines that set it.
type entry struct {
	scope scope
	name  string
}

// A scope is a role, or the env that the roles have in common.
type scope string

const bothRoles scope = "both roles"

func entryOf(s scope, name string) entry { return entry{s, strings.ToLower(name)} }

func (s *setting) entry(role unit.Role) entry {
	if s.common {
		return entryOf(bothRoles, s.Name)
	}
	return entryOf(scope(role), s.Name)
}

func (l ledger) hasForSomeRole(name string) bool {
	return l[entryOf(scope(unit.Prefill), name)] || l[entryOf(scope(unit.Decode), name)]
}

var ledgerLine = regexp.MustCompile(`(?m)^[ \t]*(# kvtune manages for (prefill|decode|both roles):((?: +\w+)*))[ \t]*\r?$`)

func readLedger(text string) ledger {
	l := ledger{}
	for _, match := range ledgerLine.FindAllStringSubmatch(text, -1) {
		for name := range strings.FieldsSeq(match[3]) {
			l[entryOf(scope(match[2]), name)] = true
		}
	}
	return l
}

// comment is the line for one scope, or "" if it has no entry.
func (l ledger) comment(s scope) string {
	var names []string
	for e := range l {
		if e.scope == s {
			names = append(names, e.name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	slices.Sort(names)
	return "# kvtune manages for " + string(s) + ": " + strings.Join(names, " ")
}

// record makes the comments of f say l. A scope's first comment goes above the first of its variables.
func (l ledger) record(f *File) (string, error) {
	text := f.text
	lines := map[scope]int{}
	for _, w := range f.Workers {
		for _, s := range w.all() {
			if e := s.entry(w.Role); l[e] && s.place != nil && lines[e.scope] == 0 {
				lines[e.scope] = s.keyLine
			}
		}
	}
	var splices []textfile.Splice
	for _, match := range ledgerLine.FindAllStringSubmatchIndex(text, -1) {
		s := scope(text[match[4]:match[5]])
		delete(lines, s)
		if comment := l.comment(s); comment != "" {
			splices = append(splices, textfile.Splice{Start: match[2], End: match[3], Text: comment})
		} else {
			splices = append(splices, textfile.DeleteLines(text, match[2], match[3]))
		}
	}
	for _, s := range slices.Sorted(maps.Keys(lines)) {
		start := 0
		for range lines[s] - 1 {
			start += strings.IndexByte(text[start:], '\n') + 1
		}
		_, lineBreak := textfile.LineEnd(text, start)
		indent := text[start : len(text)-len(strings.TrimLeft(text[start:], " "))]
		splices = append(splices, textfile.Splice{Start: start, End: start, Text: indent + l.comment(s) + lineBreak})
	}
	text, err := textfile.Apply(text, splices)
	if err == nil && f.yaml != nil && len(splices) > 0 {
		err = f.yaml.SameAs(text)
	}
	return text, err
}
