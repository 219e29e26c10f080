package worker

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Variable is a name and its setting. The zero value is one that is not set.
type Variable struct {
	Name string
	Setting
}

// A Definition is one place in a script or manifest that may set a variable for a server.
type Definition struct {
	Variable
	Branch     bool // it is under a condition, and so may not run
	Unexported bool // it reaches the server only if the name is in the environment already
	Outside    bool // it can be expanded in the command line, but is not in the server's env
	// Assignment is nil unless the definition is a plain word of the outermost script.
	Assignment *shell.Assignment
}

// Conditional reports whether the definition may not take effect.
func (d Definition) Conditional() bool { return d.Branch || d.Unexported }

// Over gives the variable after d is applied to its earlier state. It is Unknown if d may not run and would change it.
func (d Definition) Over(earlier Variable) Variable {
	if d.Outside {
		return earlier
	}
	d.Unknown = d.Unknown || (d.Conditional() && (earlier.Name == "" || earlier.Unknown || earlier.Value != d.Value))
	return d.Variable
}

// An Env is variables by name.
type Env map[string]Variable

// Define lays a definition over the env.
func (env Env) Define(d Definition) {
	if !d.Outside {
		env[d.Name] = d.Over(env[d.Name])
	}
}

// List gives the variables in order of name.
func (env Env) List() []Variable {
	return slices.SortedFunc(maps.Values(env), func(a, b Variable) int { return strings.Compare(a.Name, b.Name) })
}

// Set gives the values alone.
func (env Env) Set() ucxenv.Set {
	set := make(ucxenv.Set, len(env))
	for name, v := range env {
		set[name] = v.Value
	}
	return set
}

// $NAME, ${NAME}, a whole array, a name with a default, Kubernetes' $(NAME), and Compose's $$NAME.
var reference = regexp.MustCompile(`\$\$?(?:(\w+)|\{(\w+)(?:\[[@*]\]|:?[-=?][^{}]*)?\}|\((\w+)\))`)

// Refers lists the variables that text refers to.
func Refers(text string) (names []string) {
	for _, match := range reference.FindAllStringSubmatch(text, -1) {
		names = append(names, match[1]+match[2]+match[3])
	}
	return names
}

// FillIn expands the references to variables in words. Later definitions override earlier ones. A word is Unknown if its
// value depends on a branch, and a reference whose value is not known stays as it is written.
func FillIn(words []Setting, definitions []Definition) []Setting {
	if !slices.ContainsFunc(words, func(word Setting) bool { return strings.Contains(word.Value, "$") }) {
		return words
	}
	values, room := map[string]Setting{}, 256*unit.KiB // room bounds the total size of all expansions
	fill := func(s Setting) Setting {
		s.Value = reference.ReplaceAllStringFunc(s.Value, func(written string) string {
			value := values[Refers(written)[0]]
			if room -= unit.Bytes(len(value.Value)); value.Value == "" || room < 0 {
				return written
			}
			s.Unknown = s.Unknown || value.Unknown
			return value.Value
		})
		return s
	}
	for _, d := range definitions {
		now := fill(Setting{Value: d.Value, Unknown: d.Branch})
		// A branch that appends to a list of flags keeps the earlier ones. After any other branch, only the words that
		// both values start with are certain.
		if earlier, isSet := values[d.Name]; d.Branch && isSet && (!strings.Contains(now.Value, earlier.Value) || (earlier.Value == "" && earlier.Unknown)) {
			now.Value = commonWords(earlier.Value, now.Value)
		}
		values[d.Name] = now
	}
	filled := slices.Clone(words)
	for i := range filled {
		filled[i] = fill(filled[i])
	}
	return filled
}

// commonWords gives the words that two different texts both start with, followed by "$@" to mark that more follow. It is
// "" if there are none.
func commonWords(a, b string) string {
	ours, theirs, same := strings.Fields(a), strings.Fields(b), 0
	for same < min(len(ours), len(theirs)) && ours[same] == theirs[same] {
		same++
	}
	if same == 0 {
		return ""
	}
	return strings.Join(ours[:same], " ") + " $@"
}

// Texts gives the words alone.
func Texts(words []Setting) []string {
	texts := make([]string, len(words))
	for i, word := range words {
		texts[i] = word.Value
	}
	return texts
}

// WordsAt makes words of texts, all with the file and line of place.
func WordsAt(place Setting, texts []string) []Setting {
	words := make([]Setting, len(texts))
	for i, text := range texts {
		words[i] = Setting{Value: text, File: place.File, Line: place.Line, Unknown: place.Unknown}
	}
	return words
}

var flagsVariable = regexp.MustCompile(`(?:ARGS|FLAGS|OPTS|OPTIONS)$`)

// ImpliedFlags stands in for a command line that the file does not show. It gives a reference to each variable that holds
// flags or a connector's config.
func ImpliedFlags(env Env) (words []Setting) {
	for _, v := range env.List() {
		if v.Value = strings.TrimSpace(v.Value); strings.Contains(v.Value, "kv_connector") || (strings.HasPrefix(v.Value, "--") && flagsVariable.MatchString(v.Name)) {
			words = append(words, Setting{Value: "${" + v.Name + "}", File: v.File, Line: v.Line})
		}
	}
	return words
}
