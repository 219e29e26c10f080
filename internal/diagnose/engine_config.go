package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// withEngineConfig gives the facts with the UCX options that NIXL's engine_config sets, as if they were variables.
// A real variable wins over them.
func (f *Facts) withEngineConfig() *Facts {
	if f.option(engine.EngineConfig) == nil {
		return f
	}
	applied := *f
	for _, role := range unit.Roles() {
		side := applied.Workers.Of(role)
		side.Configs, side.Processes, side.Logs = slices.Clone(side.Configs), slices.Clone(side.Processes), slices.Clone(side.Logs)
		for i := range side.Logs {
			side.Logs[i].Configs = slices.Clone(side.Logs[i].Configs)
		}
		ofRole := f.option(engine.EngineConfig, role)
		for _, config := range applied.configs(role) {
			switch {
			case config.Has(engine.EngineConfig):
				applyEngineConfig(config, config)
			case ofRole != nil && !config.Has(engine.Launcher): // an env file or UCX's logged variables, for the worker that has the parameter
				applyEngineConfig(config, ofRole)
			}
		}
	}
	return &applied
}

func applyEngineConfig(config, from *worker.Worker) {
	// vLLM takes engine_config under the same key as a split size, and so from the same release on.
	parameters := engine.Of(from.Engine).Setting(0, 1)
	if parameters.IgnoredBy(cmp.Or(from.Option(engine.Version), from.Option(engine.ImageRelease))) {
		return
	}
	parameter, variables := from.Options[engine.EngineConfig], map[string]worker.Setting{}
	for _, pair := range splitList(parameter.Value) {
		name, value, _ := strings.Cut(pair, "=")
		// UCX takes a transport's option with or without the transport's name.
		for _, variable := range []string{"UCX_" + name, "UCX_TCP_" + name} {
			if ucxenv.IsOption(variable) && (strings.HasPrefix(variable, "UCX_TCP_") || !strings.HasSuffix(name, "X_SEG_SIZE")) {
				variables[variable] = worker.Setting{Value: value, File: cmp.Or(parameter.File, from.Source), Line: parameter.Line, Unknown: parameter.Unknown}
				break
			}
		}
	}
	maps.Copy(variables, config.Variables)
	config.Variables = variables
}
