// Package envfile is kvtune's one reader of env files: dotenv, export lines, the output of env, set,
// `export -p` and `declare -x`, and a NUL-separated /proc/PID/environ.
package envfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// MaxSize is twice the room that Linux gives a process for its arguments and env by default.
const MaxSize = 4 * unit.MiB

// ErrEmpty is wrapped by the error for a file that holds nothing but white space.
// A file of comments alone is no error: it sets nothing.
var ErrEmpty = errors.New("the file is empty")

// An Entry is one assignment. Nothing in Value is expanded: $HOME stays $HOME.
type Entry struct {
	Name, Value string
	Line        int // from 1; in a NUL-separated file, the entry's position
}

// Set is the variables in force after entries: the last value of a name wins. It is never nil.
func Set(entries []Entry) ucxenv.Set {
	set := make(ucxenv.Set, len(entries))
	for _, entry := range entries {
		set[entry.Name] = entry.Value
	}
	return set
}

// Read gives a file's assignments in order, repeats included, but for those that a later unset takes back.
func Read(path string) ([]Entry, error) {
	data, err := textfile.ReadBytes(path, MaxSize)
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Parse is Read for content at hand. Errors start with name.
func Parse(name string, data []byte) ([]Entry, error) {
	text := textfile.Clean(data)
	switch {
	case strings.Trim(text, " \t\n\x00") == "":
		return nil, finding.WithHint(fmt.Errorf("%s: %w", name, ErrEmpty), howToCapture)
	case strings.ContainsRune(text, 0):
		return parseEnviron(name, data)
	}
	assignments, err := Scan(name, text)
	entries, unsetAt := make([]Entry, 0, len(assignments)), lastUnsets(text)
	for _, assignment := range assignments {
		if assignment.Start >= unsetAt[assignment.Name] {
			entries = append(entries, assignment.Entry)
		}
	}
	return entries, err
}

var unsetLine = regexp.MustCompile(`(?m)^[ \t]*unset((?:[ \t]+[\w-]+)+)`)

// lastUnsets gives the offset at which each name is last unset.
func lastUnsets(text string) map[string]int {
	offsets := map[string]int{}
	for _, match := range unsetLine.FindAllStringSubmatchIndex(text, -1) {
		for name := range strings.FieldsSeq(text[match[2]:match[3]]) {
			offsets[name] = match[0]
		}
	}
	return offsets
}

const howToCapture = "an env file holds NAME=value lines; `env > FILE` in the worker's container makes one"

var nameSyntax = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// ValidName reports whether every shell and deployment format takes name as a variable's.
func ValidName(name string) bool { return nameSyntax.MatchString(name) }

func parseEnviron(name string, data []byte) ([]Entry, error) {
	var entries []Entry
	position, strays := 0, 0
	for field := range bytes.SplitSeq(data, []byte{0}) {
		position++
		variable, value, found := strings.Cut(string(field), "=")
		switch {
		case found && variable != "" && !strings.ContainsFunc(variable, notInName):
			entries = append(entries, Entry{Name: variable, Value: value, Line: position})
		case len(bytes.TrimSpace(field)) > 0:
			strays++ // a process that sets its title writes over the start of its environ
		}
	}
	if strays >= len(entries) {
		return nil, finding.WithHint(fmt.Errorf("%s is a binary file, not an env file", name), howToCapture)
	}
	return entries, nil
}

func notInName(r rune) bool { return r <= ' ' || r >= unicode.MaxASCII }
