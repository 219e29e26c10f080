package report

import (
	"fmt"
	"maps"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// TuningCaveats is what someone should know before deploying a tuned result's env. It is never nil.
func TuningCaveats(r *result.Result) []string {
	caveats := []string{}
	if r.Basis == unit.Modelled {
		caveats = append(caveats, "the result is an estimate, not measured with real NIXL or UCX on the workers' memory; tune again where the workers run to confirm it")
	}
	if r.Inconclusive {
		caveats = append(caveats, "the result's runs were too few or too noisy to decide on every setting; tune again with a longer --budget")
	}
	if r.Loopback {
		caveats = append(caveats, "the result measured no network, only loopback on one host; tune between a prefill and a decode node")
	}
	for _, f := range r.Findings {
		if f.Severity == finding.Error {
			caveats = append(caveats, fmt.Sprintf("the result has an error that these settings do not cure: %s (%s)", f.Summary, f.ID))
		}
	}
	return append(caveats, fleetCaveats(r)...)
}

// MultipathCaveat is for the plain settings of a result that recommends Multipath TCP.
const MultipathCaveat = "this is the result's env for plain TCP; it also recommends multipath, which kvtune inject --multipath writes"

// SecretCaveats names the variables that were left out because they may hold a secret. It is never nil.
func SecretCaveats(leftOut string) []string {
	if leftOut == "" {
		return []string{}
	}
	return []string{"left out " + leftOut + ": only settings of UCX, NIXL and the engines are copied, and none that may hold a secret"}
}

// BlockCaveats is what someone should know before pasting a block.
func BlockCaveats(b deploy.Block) []string {
	var caveats []string
	if c := b.Connector; c.Value != "" && b.Format != deploy.DstackPrompt {
		caveats = append(caveats, fmt.Sprintf("one setting is not a variable, so apply it with kvtune inject or by hand: %s; it gave %s", connectorStep(c), c.Gain))
	}
	caveats = append(caveats, withoutEmpty(b.Caveat())...)
	if b.Env.Prefill[ucxenv.NetDevices]+b.Env.Decode[ucxenv.NetDevices] != "" {
		caveats = append(caveats, ucxenv.NetDevices+" names the interfaces of the tuned hosts; drop it if the workers see others")
	}
	if (b.Format == deploy.Shell || b.Format == deploy.Dotenv) && b.Role == "" && !maps.Equal(b.Env.Prefill, b.Env.Decode) {
		caveats = append(caveats, "the roles differ, so load only one of the two sections; --role prints one alone")
	}
	return caveats
}

func connectorStep(c deploy.Connector) string {
	return fmt.Sprintf("on %s workers put %s in the kv_connector_extra_config of --kv-transfer-config (it needs %s)", c.Role, c.Value, c.Needs)
}
