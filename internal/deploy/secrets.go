package deploy

import (
	"maps"
	"regexp"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/ucxenv"
)

// A secret can have any name, so only the variables of the engines and of what moves their data are ever copied or shown.
var settingName = regexp.MustCompile(`^(?:(?:UCX|NIXL|NCCL|GLOO|FI|MC|CUDA|VLLM|SGLANG|TRTLLM|DYN|LMCACHE)_|LD_LIBRARY_PATH$)`)

func isSetting(name, value string) bool {
	// A plural such as TOKENS also names a secret, unless the value is a count, as in VLLM_MAX_TOKENS.
	_, err := strconv.Atoi(value)
	isSecret := redact.IsSecretName(name) || (err != nil && redact.IsSecretName(strings.TrimSuffix(name, "S")))
	return settingName.MatchString(name) && !isSecret && !holdsSecret(value)
}

// holdsSecret is stricter with a JSON value, whose keys can be anything.
func holdsSecret(value string) bool {
	for path, leaf := range leaves(value) {
		if redact.MayHoldSecret(strings.NewReplacer("_", " ", ".", " ").Replace(path)) || redact.MayHoldSecret(leaf) {
			return true
		}
	}
	return redact.HoldsSecret(value)
}

// Settings is env without what may be a secret. It names those variables for a message.
func Settings(env ucxenv.Pair) (settings ucxenv.Pair, names string) {
	var leftOut []string
	settings = env.With(ucxenv.Pair{})
	for _, set := range []ucxenv.Set{settings.Prefill, settings.Decode} {
		maps.DeleteFunc(set, func(name, value string) bool {
			if !isSetting(name, value) {
				leftOut = append(leftOut, name)
			}
			return !isSetting(name, value)
		})
	}
	return settings, someOf(leftOut)
}

var (
	word = regexp.MustCompile(`[^\s,;\[\]{}'"]+`)
	// A variable as a shell, a YAML map or a Kubernetes list writes it.
	definition = regexp.MustCompile(`(?:\bname['"]?: *['"]?(\w+)['"]?, *['"]?value['"]?: *|(\w+)=|\b([A-Z]\w*)['"]?: +)['"]?([^\s,;\[\]{}'"]*)`)
	structure  = regexp.MustCompile(`^(?:-|#|&&|export|env|(?:env|environment|name|value):)$`)
	hiddenRun  = regexp.MustCompile(`\x00(?:[ \t,;\[\]{}'"]*\x00)*`)
)

// hideSecrets masks a hunk's lines that may hold a secret. What stays is the settings, and the words that kvtune adds.
// The lines of ownText are kvtune's, and stay whole.
func hideSecrets(removed, added []string, ownText string) {
	if len(removed) == 0 {
		return
	}
	stays := map[string]bool{}
	for _, line := range added {
		stays[strings.TrimSpace(line)] = true
	}
	theirs, suspect := map[string]bool{}, map[string]bool{}
	for _, line := range removed {
		// A line that only gains a line break is both removed and added. It could be any part of any value, so it is
		// masked too.
		if text := strings.TrimSpace(line); mayHoldSecret(line) || stays[text] {
			suspect[text] = true
			for _, w := range word.FindAllString(line, -1) {
				theirs[w] = !structure.MatchString(w)
			}
		}
	}
	for _, lines := range [][]string{removed, added} {
		for i, line := range lines {
			if strings.Contains("\n"+ownText+"\n", "\n"+strings.TrimSpace(line)+"\n") {
				continue
			}
			if suspect[strings.TrimSpace(line)] || (len(suspect) > 0 && !markLine.MatchString(line)) {
				lines[i] = masked(line, theirs)
			}
		}
	}
}

func masked(line string, hidden map[string]bool) string {
	var out strings.Builder
	at := 0
	for _, shown := range append(settingsIn(line), [2]int{len(line), len(line)}) {
		out.WriteString(word.ReplaceAllStringFunc(line[at:shown[0]], func(w string) string {
			if hidden[w] {
				return "\x00"
			}
			return w
		}))
		out.WriteString(line[shown[0]:shown[1]])
		at = shown[1]
	}
	return hiddenRun.ReplaceAllString(out.String(), redact.Mask)
}

// settingsIn gives where a line defines variables that are no secrets.
func settingsIn(line string) (spans [][2]int) {
	for _, at := range definition.FindAllStringIndex(line, -1) {
		if parts := definition.FindStringSubmatch(line[at[0]:at[1]]); isSetting(parts[1]+parts[2]+parts[3], parts[4]) {
			spans = append(spans, [2]int(at))
		}
	}
	return spans
}

// Another variable, in any of its forms. A flag such as --port=80 is none.
var otherVariable = regexp.MustCompile(`(?:^|[^\w-])\w+=|[,{] *['"]?\w+['"]?:|: .*[,}]`)

// withoutConnector takes a connector's config out of a line, unless it may hold a secret.
func withoutConnector(line string) string {
	if start := strings.IndexByte(line, '{'); start >= 0 && strings.Contains(line, "kv_connector") {
		if o := parseJSON(line[start:]); o != nil && o.value("kv_connector") != "" && !holdsSecret(o.text) {
			return line[:start] + line[start+len(o.text):]
		}
	}
	return line
}

func mayHoldSecret(line string) bool {
	line = withoutConnector(line)
	var rest strings.Builder
	at := 0
	for _, span := range settingsIn(line) {
		rest.WriteString(line[at:span[0]] + " ")
		at = span[1]
	}
	rest.WriteString(line[at:])
	return !markLine.MatchString(line) && (otherVariable.MatchString(rest.String()) || redact.MayHoldSecret(rest.String()))
}
