package workload

import (
	"cmp"
	"fmt"
	"maps"

	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// BaseEnv gives the one env that a search compares with, or nil, from the env that trials can replay of each role.
// Where the roles differ it has prefill's value, since prefill sends. The warnings say how that differs from what the workers run.
func BaseEnv(workers worker.Workload, env ucxenv.Pair) (base ucxenv.Set, warnings []string) {
	for _, s := range workers.Stated {
		if s.Flag == "num-threads" && s.Value != "" {
			warnings = append(warnings,
				fmt.Sprintf("%s sets %s NIXL threads, and the search compares with the engine's default; kvtune bench --config measures yours", s.From, s.Value))
		}
	}
	base = env.Decode.With(env.Prefill)
	if len(base) == 0 {
		return nil, warnings
	}
	if err := cmp.Or(env.Check(), ucxenv.Both(base).Check()); err != nil {
		return nil, append(warnings, fmt.Sprintf("the present env is not tried: %v; kvtune diagnose explains", err))
	}
	if !maps.Equal(env.Prefill, env.Decode) {
		warnings = append(warnings, "the roles differ in their present env, so it is tried with the variables of both at both ends; kvtune bench --config tries it as it is")
	}
	return base, warnings
}
