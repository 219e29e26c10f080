package trial

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// A valueRule says which values of an option a peer may set.
type valueRule struct {
	wants   string
	accepts func(value string) bool
}

func sizeRule(low, high unit.Bytes, words ...string) valueRule {
	return valueRule{
		wants: strings.Join(append([]string{
			fmt.Sprintf("a size such as 256k, from %s to %s", ucxenv.FormatSize(low), ucxenv.FormatSize(high)),
		}, words...), ", or "),
		accepts: func(value string) bool {
			size, err := ucxenv.ParseSize(value)
			return slices.Contains(words, strings.ToLower(value)) || (err == nil && size >= low && size <= high)
		},
	}
}

func countRule(low, high int) valueRule {
	return valueRule{fmt.Sprintf("a number from %d to %d", low, high), func(value string) bool {
		count, err := strconv.Atoi(value)
		return err == nil && count >= low && count <= high
	}}
}

func patternRule(wants, pattern string) valueRule {
	return valueRule{wants, regexp.MustCompile(`^(?i:` + pattern + `)$`).MatchString}
}

var (
	switchRule    = patternRule("y or n", `y|n|yes|no|on|off|0|1`)
	segmentRule   = sizeRule(unit.KiB, 16*unit.MiB)
	bufferRule    = sizeRule(4*unit.KiB, 256*unit.MiB, "auto")
	thresholdRule = sizeRule(0, unit.TiB, "auto", "inf")
	railsRule     = countRule(1, 16)
)

// allowed is every variable that a peer may set. None of them names a file, a module or a command.
var allowed = map[string]valueRule{
	ucxenv.TXSegSize:                   segmentRule,
	ucxenv.RXSegSize:                   segmentRule,
	ucxenv.SendBuffer:                  bufferRule,
	ucxenv.RecvBuffer:                  bufferRule,
	ucxenv.PutEnable:                   switchRule,
	ucxenv.RMAPipeline:                 switchRule,
	ucxenv.UseMutex:                    switchRule,
	"UCX_TCP_NODELAY":                  switchRule,
	"UCX_MEMTYPE_CACHE":                switchRule,
	"UCX_RNDV_PIPELINE_ERROR_HANDLING": switchRule,
	ucxenv.MaxIOV:                      countRule(1, 256),
	"UCX_TCP_MAX_POLL":                 countRule(-1, 1<<16),
	ucxenv.MaxRMARails:                 railsRule,
	"UCX_MAX_RMA_LANES":                railsRule,
	"UCX_MAX_RNDV_RAILS":               railsRule,
	"UCX_MAX_RNDV_LANES":               railsRule,
	"UCX_MAX_EAGER_RAILS":              railsRule,
	"UCX_RNDV_THRESH":                  thresholdRule,
	"UCX_ZCOPY_THRESH":                 thresholdRule,
	"UCX_TCP_SENDV_THRESH":             thresholdRule,
	ucxenv.RndvScheme:                  patternRule("a scheme such as put_zcopy", `auto|am|rkey_ptr|(get|put)_(zcopy|ppln)`),
	"UCX_TCP_MAX_BW":                   patternRule("auto, or a rate such as 2200MBs", `auto|\d{1,6}(\.\d{1,3})?[kmg]?b(s|ps|/s)`),
	FragmentSize:                       patternRule("sizes such as host:512k,cuda:4m", `(host|cuda):(\d{2,4}k|\dm)(,(host|cuda):(\d{2,4}k|\dm))?`),
	ucxenv.NetDevices:                  patternRule("up to 16 device names", `[\w.@-]{1,15}(,[\w.@-]{1,15}){0,15}`),
}

// Settable reports whether a trial can be given the variable.
func Settable(name string) bool {
	_, listed := allowed[name]
	return listed
}

// CheckEnv refuses a variable that is not listed, or a value outside its limits.
func CheckEnv(env ucxenv.Set) error {
	for _, name := range env.Names() {
		rule, listed := allowed[name]
		if !listed {
			return finding.WithHint(fmt.Errorf("a trial cannot be given %.80s", name),
				"it can be given %s", strings.Join(slices.Sorted(maps.Keys(allowed)), ", "))
		}
		if !rule.accepts(env[name]) {
			return fmt.Errorf("%s=%.80s: a trial takes %s", name, env[name], rule.wants)
		}
	}
	return nil
}
