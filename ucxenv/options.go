package ucxenv

import (
	_ "embed"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
)

// optionTable lists every name that the tested UCX releases read, aliases and inherited forms included.
// A line that starts with "[" opens a group and gives its syntax. `go test ./ucxenv -update-options` rewrites it.
//
//go:embed options.txt
var optionTable string

var options = sync.OnceValue(func() map[string]syntax {
	table := map[string]syntax{}
	var current syntax
	for line := range strings.Lines(optionTable) {
		line = strings.TrimSpace(line)
		switch {
		case strings.HasPrefix(line, "["):
			kind, choices, _ := strings.Cut(strings.Trim(line, "[]"), " ")
			current = syntax{kind: syntaxKind(kind), choices: strings.Fields(choices)}
		case strings.HasPrefix(line, "UCX_"):
			table[line] = current
		}
	}
	return table
})

// IsOption reports whether one of the UCX releases that kvtune is tested with reads the variable.
func IsOption(name string) bool {
	_, ok := options()[name]
	return ok
}

// maxTypos is how many letters of a name may be wrong before a suggestion becomes a guess.
const maxTypos = 3

// NearestOption is the option that name was probably meant to be, or "" if none is close.
func NearestOption(name string) string {
	name = strings.ToUpper(name)
	// A TCP option without its "TCP_" is often as close to another option, which is not what was meant.
	for _, candidate := range []string{name, "UCX_TCP_" + strings.TrimPrefix(name, "UCX_")} {
		if IsOption(candidate) {
			return candidate
		}
	}
	name = strings.NewReplacer("SEGMENT", "SEG", "THRESHOLD", "THRESH").Replace(name)
	nearest, fewest := "", min(maxTypos, (len(name)-len("UCX_"))/3)+1
	for _, candidate := range slices.Sorted(maps.Keys(options())) {
		if gap := len(candidate) - len(name); gap >= fewest || -gap >= fewest {
			continue
		}
		if typos := levenshtein.ComputeDistance(name, candidate); typos < fewest {
			nearest, fewest = candidate, typos
		}
	}
	return nearest
}
