package deploy

import (
	"fmt"

	"github.com/kvtune/kvtune/ucxenv"
)

// A Tuning is an env and the story of how it was found.
type Tuning struct {
	Env ucxenv.Pair
	// Evidence is sentences on what was measured, for the agent of a dstack preset.
	Evidence []string
	// Doubt, such as "inconclusive", is why the env is no ground to lower or remove a setting. It is "" for a firm one.
	Doubt string
}

// WithoutDevices leaves out the tuned hosts' interfaces, since UCX does not start on a worker that lacks them. It says what went.
func (t Tuning) WithoutDevices() (Tuning, []string) {
	prefill, decode := t.Env.Prefill[ucxenv.NetDevices], t.Env.Decode[ucxenv.NetDevices]
	if prefill+decode == "" {
		return t, nil
	}
	said := []string{fmt.Sprintf("left out %s (prefill %q, decode %q), since a deployed worker may see other interfaces; "+
		"the tuned rate was measured with it, and --with-devices writes it", ucxenv.NetDevices, prefill, decode)}
	if t.Env.Prefill.IsOn(ucxenv.BridgeEnable) || t.Env.Decode.IsOn(ucxenv.BridgeEnable) {
		said = append(said, "left out "+ucxenv.BridgeEnable+" too, which without that list would let UCX pick any bridge")
	}
	t.Env = t.Env.Without(ucxenv.NetDevices, ucxenv.BridgeEnable)
	return t, said
}
