package deploy

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Worker is one model server: a dstack group, a container, a Compose service or an env file.
type Worker struct {
	Name    string
	File    string
	Line    int
	Role    unit.Role       // "" where nothing shows it
	Engine  profiles.Engine // "" where the file does not show it; also "trtllm", which profiles does not model
	Backend Backend
	Words   []string // the server's command line, with the variables that the file defines filled in
	Image   string
	// Resources is dstack's resources value, as YAML on one line.
	Resources string

	aliases  []string   // other names that --prefill and --decode accept
	settings []*setting // every definition of a variable that may reach it, the weakest first
	hidden   []Variable // names that its command sets in a way that cannot be edited
	home     home       // where a variable of its own goes
	common   *commonEnv // the env that it shares with its file's other workers, if any
	refusal  error      // why no edit can be trusted to reach it
	unread   string     // a source of env that the file only refers to
	identity string     // the same for a Kubernetes container and for the patches to it
	patch    bool
	runsOnce bool   // a task or a Job, which never meets an older version of itself
	label    string // its name in the ledger
}

// A Backend is what moves KV, in lower case: NIXL, "mooncake", "nixl/libfabric" and so on.
// It is "" where the file does not show it.
type Backend string

// NIXL is NIXL with its UCX backend.
const NIXL Backend = "nixl"

// IgnoresUCX reports whether b is known to read no UCX variable.
func (b Backend) IgnoresUCX() bool { return b != "" && b != NIXL }

// A Variable is a value and where it is set.
type Variable struct {
	Name, Value string
	File        string
	Line        int
	// Unknown means that the value is settled only at run time: it is passed through, taken from a secret,
	// computed, or set under a condition. Value is then what the file says, if anything.
	Unknown bool
}

// A setting is one definition of a variable.
type setting struct {
	Variable
	place         place // nil where it is in another file
	conditional   bool  // it may not take effect
	common        bool  // it belongs to a commonEnv
	passedThrough bool  // it has no value here, and takes that of whoever deploys the file
	keyLine       int   // the line above which a comment about it can stand
}

// A commonEnv reaches all the workers of a dstack run or a Dynamo graph, and its router too.
type commonEnv struct {
	settings []*setting
	home     home   // nil where new variables go to each worker instead
	sole     bool   // one script gets it, so it is that script's own
	label    string // its name in the ledger
	caveat   string // what to say if it changes
}

func newCommonEnv(settings []*setting, home home) *commonEnv {
	for _, s := range settings {
		s.common = true
	}
	return &commonEnv{settings: settings, home: home}
}

// all is every definition that may reach w, the weakest first.
func (w *Worker) all() []*setting {
	if w.common == nil {
		return w.settings
	}
	return slices.Concat(w.common.settings, w.settings)
}

// Env is the variables in force when the server starts, in order of name.
func (w *Worker) Env() []Variable {
	env := inForce(w.all())
	variables := make([]Variable, 0, len(env))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		variables = append(variables, env[name])
	}
	return variables
}

func (w *Worker) String() string { return fmt.Sprintf("%s:%d: %s", w.File, w.Line, w.title()) }

// title is the name as a sentence can use it: a dstack group without a name goes by its index.
func (w *Worker) title() string {
	if _, err := strconv.Atoi(w.Name); err == nil {
		return "group " + w.Name
	}
	return w.Name
}

// variables are values by name.
type variables map[string]Variable

func inForce(settings []*setting) variables {
	env := make(variables, len(settings))
	for _, s := range settings {
		env[s.Name] = s.over(env[s.Name])
	}
	return env
}

// over is what holds after s, where earlier held before it.
func (s *setting) over(earlier Variable) Variable {
	v := s.Variable
	v.Unknown = v.Unknown || (s.conditional && (earlier.Name == "" || earlier.Unknown || earlier.Value != v.Value))
	return v
}

func (env variables) set() ucxenv.Set {
	set := make(ucxenv.Set, len(env))
	for name, v := range env {
		set[name] = v.Value
	}
	return set
}

var reference = regexp.MustCompile(`\$(?:(\w+)|\{(\w+)\}|\((\w+)\))`)

// fillIn replaces $NAME, ${NAME} and Kubernetes' $(NAME) where the file gives the value.
func fillIn(words []string, env variables) []string {
	room := 64 * unit.KiB // so that a long value that is used often cannot blow up
	filled := make([]string, len(words))
	for i, word := range words {
		filled[i] = reference.ReplaceAllStringFunc(word, func(written string) string {
			match := reference.FindStringSubmatch(written)
			value := env[match[1]+match[2]+match[3]].Value
			if room -= unit.Bytes(len(value)); value == "" || room < 0 {
				return written
			}
			return value
		})
	}
	return filled
}
