package deploy

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/deploy/script"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

var (
	routerCommand = regexp.MustCompile(`\bsmg launch\b|sglang[_-]router|vllm[_-]router|dynamo\.frontend|\bmini_lb\b|_proxy\w*\.py|--pd-disaggregation\b`)
	engineCommand = regexp.MustCompile(`\b(?:(vllm) serve|(vllm)\.entrypoints|(sglang)\.launch_server|(sglang) serve|dynamo\.(vllm|sglang|trtllm)|(trtllm)-serve)\b`)
	engineImage   = regexp.MustCompile(`vllm|sglang|trtllm`)
	// What runs beside the servers, and often carries their role in its name or labels.
	helperName = regexp.MustCompile(`(?i)router|routing|proxy|sidecar|frontend|gateway|exporter|envoy|redis|etcd|nats|monitor|\b(?:epp|lb)\b`)

	modeFlag   = regexp.MustCompile(`--disaggregation[-_]mode[= ]+["']?(\w+)|--is-(prefill|decode)-worker`)
	kvRoleFlag = regexp.MustCompile(`kv[-_]role["'\\]*[:= ]+["'\\]*kv_(producer|consumer)`)

	sglangBackendFlag = regexp.MustCompile(`--disaggregation[-_]transfer[-_]backend[= ]+["']?([\w$]+)`)
	connectorFlag     = regexp.MustCompile(`(?:kv[-_]|--)connector["'\\]*[:= ]+["'\\]*(\w+)`)
	nixlBackendsFlag  = regexp.MustCompile(`backends["'\\]*[:=+ ]+(\[[^\]]*\]|\w+)`)
	otherConnector    = regexp.MustCompile(`mooncake|p2pnccl|moriio|sharedstorage`)
	wordsOfName       = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+`)
	transferVariable  = regexp.MustCompile(`^UCX_|NIXL|^SGLANG_DISAGGREGATION_`)
)

// captured is the text of the group that matched, in lower case.
func captured(pattern *regexp.Regexp, text string) string {
	if match := pattern.FindStringSubmatch(text); match != nil {
		return strings.ToLower(strings.Join(match[1:], ""))
	}
	return ""
}

// Commands that may name or await a server, but start none.
var bystanders = strings.Fields("pip pip3 apt apt-get git echo printf curl wget cd pkill pgrep wait sleep tail tee true exit")

// commandLine joins words for matching. It is "" for a command that starts nothing.
func commandLine(words []string) string {
	if len(words) == 0 || slices.Contains(bystanders, path.Base(words[0])) ||
		(script.Argument(words) < 0 && slices.Contains(words[:min(len(words), 4)], "install")) {
		return ""
	}
	return strings.Join(words, " ")
}

func isRouter(words []string) bool {
	line := commandLine(words)
	return routerCommand.MatchString(line) && !engineCommand.MatchString(line)
}

func isServer(words []string) bool {
	line := commandLine(words)
	return engineCommand.MatchString(line) ||
		(!isRouter(words) && (roleInFlags(line) != "" || strings.Contains(line, "--kv-transfer-config")))
}

// roleNamed is the role that text spells, or "".
func roleNamed(text string) unit.Role {
	role, _ := unit.ParseRole(text) // any other text names no role
	return role
}

func roleInFlags(line string) unit.Role {
	return cmp.Or(roleNamed(captured(modeFlag, line)),
		map[string]unit.Role{"producer": unit.Prefill, "consumer": unit.Decode}[captured(kvRoleFlag, line)])
}

// roleInName finds the one role that a name holds. Unless loose, it must be a word of its own, which "decoder" is not.
func roleInName(name string, loose bool) unit.Role {
	var found []unit.Role
	for _, role := range unit.Roles() {
		if strings.Contains(strings.ToLower(name), string(role)) {
			found = append(found, role)
		}
	}
	if len(found) == 1 && (loose || slices.ContainsFunc(wordsOfName.FindAllString(name, -1), func(word string) bool {
		return roleNamed(word) != ""
	})) {
		return found[0]
	}
	return ""
}

// flagsHidden looks at what follows the engine's name, since a wrapper's arguments are not the engine's.
func flagsHidden(line string) bool {
	if at := engineCommand.FindStringIndex(line); at != nil {
		line = line[at[1]:]
	}
	return script.MayHideFlags(line)
}

func backendOf(engine profiles.Engine, line string, env variables) Backend {
	sglang, connector := captured(sglangBackendFlag, line), captured(connectorFlag, line)
	plugins := cmp.Or(captured(nixlBackendsFlag, line), strings.ToLower(env["SGLANG_DISAGGREGATION_NIXL_BACKEND"].Value))
	switch {
	case strings.Contains(sglang, "$"):
		return ""
	case sglang == "nixl" || (connector != "" && strings.Contains(strings.ToLower(line), "nixlconnector")) || strings.HasPrefix(connector, "nixl"):
		if plugins == "" || strings.Contains(plugins, "ucx") || strings.Contains(plugins, "$") {
			return NIXL
		}
		return NIXL + "/" + Backend(strings.Trim(plugins, `[]"'\ `))
	case sglang != "":
		return Backend(sglang)
	case engine == profiles.SGLang && roleNamed(captured(modeFlag, line)) != "" && !flagsHidden(line):
		return "mooncake" // SGLang's default
	}
	return Backend(otherConnector.FindString(connector))
}

// givenRoles are the roles that the user gave to one of w's names.
func (f *File) givenRoles(w *Worker) []unit.Role {
	var roles []unit.Role
	for _, role := range unit.Roles() {
		if slices.ContainsFunc(*f.given.Of(role), func(name string) bool { return name == w.Name || slices.Contains(w.aliases, name) }) {
			roles = append(roles, role)
		}
	}
	return roles
}

// recognise fills in what w is, from the role that its file declares for it, then its flags, then its names.
// It reports false for a router, which it records.
func (f *File) recognise(w *Worker, declared unit.Role) bool {
	if !f.afford(len(w.all())) {
		return false
	}
	env := inForce(w.all())
	w.File, w.Words = f.Path, fillIn(w.Words, env)
	if isRouter(w.Words) {
		f.addRouter(w)
		return false
	}
	f.names = append(append(f.names, w.Name), w.aliases...)
	line := commandLine(w.Words)
	w.Engine = profiles.Engine(captured(engineCommand, line))
	serves := w.Engine != "" || isServer(w.Words)
	if !serves && helperName.MatchString(path.Base(w.Image)) {
		declared = ""
	} else if serves || !helperName.MatchString(w.Name) {
		w.Engine = cmp.Or(w.Engine, profiles.Engine(engineImage.FindString(w.Image)))
		declared = cmp.Or(declared, roleInFlags(line))
		for _, name := range append([]string{w.Name}, w.aliases...) {
			declared = cmp.Or(declared, roleInName(name, w.Engine != "" || serves))
		}
	}
	w.Role, w.Backend = declared, backendOf(w.Engine, line, env)
	if strings.Contains(line, "--kv-transfer-config") {
		w.Engine = cmp.Or(w.Engine, profiles.VLLM)
	}
	if strings.Contains(line, "NixlPushConnector") {
		w.Engine = profiles.VLLMPush
	}
	switch given := f.givenRoles(w); {
	case len(given) == 1:
		w.Role = given[0]
	case len(given) > 1 && f.yaml != nil:
		w.Role, w.refusal = given[0], errorAt(w, "is named by both --prefill and --decode")
	}
	return true
}

func (f *File) addRouter(w *Worker) {
	f.Routers = append(f.Routers, Router{Name: w.Name, Line: w.Line, Words: w.Words})
}

// keep adds those of the recognised candidates that are model servers.
func (f *File) keep(candidates ...*Worker) {
	for _, w := range candidates {
		if w.Role != "" || w.Engine != "" || w.Backend != "" {
			f.Workers = append(f.Workers, w)
		}
	}
}

// add recognises candidates, and keeps the model servers among them.
func (f *File) add(declared unit.Role, candidates ...*Worker) {
	for _, w := range candidates {
		if f.recognise(w, declared) {
			f.keep(w)
		}
	}
}
