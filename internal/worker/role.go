package worker

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
)

var (
	routerCommand = regexp.MustCompile(`\bsmg\s+launch\b|sglang[_-]router|vllm[_-]router|dynamo\.frontend|\bmini_lb\b|_proxy\w*\.py|--pd-disaggregation\b`)
	// TensorRT-LLM's router is a subcommand of its server.
	routerSubcommand = regexp.MustCompile(`-serve\s+disaggregated`)
	// What only a disaggregated server is given, whatever starts it.
	transferFlag = regexp.MustCompile(`--(?:disaggregation[-_]mode|is-(?:prefill|decode)-worker|kv[-_]transfer[-_]config)|kv[-_]role\W+kv_(?:producer|consumer)`)
	wordsOfName  = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+`)
)

// Commands that may name or await a server, but start none.
var nonLaunchers = strings.Fields("pip pip3 apt apt-get git echo printf curl wget cd pkill pgrep killall grep wait sleep tail tee true exit unset")

var logFunction = regexp.MustCompile(`^(?:log|info|warn|error|die|debug|print)(?:_[a-z]+)?$`)

// commandLine joins words for matching. It is "" for a command that starts nothing.
func commandLine(words []string) string {
	if len(words) == 0 || slices.Contains(nonLaunchers, path.Base(words[0])) || logFunction.MatchString(words[0]) ||
		(shell.Argument(words) < 0 && slices.Contains(words[:min(len(words), 4)], "install")) {
		return ""
	}
	return strings.Join(words, " ")
}

// startOf is the offset of the first sign of a server or a router in a command line, or else past its end.
func startOf(line string) int {
	start := len(line) + len(" ")
	_, launcher := engine.StartedBy(line)
	for _, at := range [][]int{launcher, routerCommand.FindStringIndex(line), transferFlag.FindStringIndex(line)} {
		if at != nil {
			start = min(start, at[0])
		}
	}
	return start
}

// Starts reports whether a command line starts a model server, or else a P/D router or frontend.
func Starts(words []string) (server, router bool) {
	line := commandLine(words)
	if name, _ := engine.StartedBy(line); name != "" {
		router = routerSubcommand.MatchString(line)
		return !router, router
	}
	router = routerCommand.MatchString(line)
	return !router && strings.ContainsAny(line, "-_") && transferFlag.MatchString(line), router
}

// IsRouter reports whether a command line starts a P/D router or frontend.
func IsRouter(words []string) bool {
	_, router := Starts(words)
	return router
}

// IsServer reports whether a command line starts a model server.
func IsServer(words []string) bool {
	server, _ := Starts(words)
	return server
}

// IsHelper reports whether a name is that of something that runs beside the servers.
// It often carries their role in its name or labels too.
func IsHelper(name string) bool {
	name = strings.ToLower(name)
	words := strings.FieldsFunc(name, func(c rune) bool { return !unicode.IsLetter(c) })
	return slices.Contains(words, "epp") || slices.Contains(words, "lb") ||
		slices.ContainsFunc(helperNames, func(helper string) bool { return strings.Contains(name, helper) })
}

var helperNames = strings.Fields("router routing proxy sidecar frontend gateway exporter envoy redis etcd nats monitor planner")

// RoleNamed is the role that text spells, or "".
func RoleNamed(text string) unit.Role {
	for _, role := range unit.Roles() {
		if strings.EqualFold(text, string(role)) {
			return role
		}
	}
	return ""
}

// RoleIn finds the one role that a name holds. Unless loose, it must be a word of its own, which "decoder" is not.
func RoleIn(name string, loose bool) unit.Role {
	var found []unit.Role
	for _, role := range unit.Roles() {
		if strings.Contains(strings.ToLower(name), string(role)) {
			found = append(found, role)
		}
	}
	isRole := func(word string) bool { return RoleNamed(word) != "" }
	if len(found) == 1 && (loose || slices.ContainsFunc(wordsOfName.FindAllString(name, -1), isRole)) {
		return found[0]
	}
	return ""
}

// Role is the role that the options give the worker, or else the first of its names that holds one. It may be "".
func (w *Worker) Role(names ...string) unit.Role {
	own := engine.Of(cmp.Or(w.Engine, engine.VLLM)).RoleWords
	role := cmp.Or(RoleNamed(w.Option(engine.Mode)), own[w.Option(engine.Mode)], own[w.Option(engine.KVRole)])
	for _, name := range names {
		if role = cmp.Or(role, RoleIn(name, w.Engine != "" || w.Transfers())); role != "" {
			break
		}
		for _, word := range wordsOfName.FindAllString(name, -1) {
			role = cmp.Or(role, own[strings.ToLower(word)])
		}
	}
	return role
}

// IsDynamo reports whether Dynamo starts the worker. One without a role there decodes for the prefill workers beside it.
func (w *Worker) IsDynamo() bool { return strings.HasPrefix(w.Option(engine.Launcher), "dynamo.") }

// Transfers reports whether the worker is set up to send or receive KV, whether or not its backend is known.
func (w *Worker) Transfers() bool {
	return w.Backend() != "" || (w.Has(engine.Mode) && w.Option(engine.Mode) != "null") || (w.Has(engine.ConnectorConfig) && w.Option(engine.Connector) == "")
}
