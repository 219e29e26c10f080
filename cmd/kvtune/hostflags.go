package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	tokenVariable = "KVTUNE_TOKEN"
	ucxVariable   = trial.UCXVariable
	nixlVariable  = trial.NIXLVariable
)

// controlFlags are what either end of a control connection needs.
type controlFlags struct {
	tokenFile string
	ports     unit.PortRange
}

func (f *controlFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.tokenFile, "token-file", "", "read the shared token from this `file`, not from "+tokenVariable)
	flags.Var(portsFlag(&f.ports), "ports", "keep all data ports within this range, such as 40000-40031 (default any)")
}

// token is the shared secret, or "" if none was given.
func (f *controlFlags) token() (string, error) {
	if f.tokenFile == "" {
		return strings.TrimSpace(os.Getenv(tokenVariable)), nil
	}
	text, err := textfile.Read(f.tokenFile, 4*unit.KiB)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(text)
	if token == "" || strings.ContainsAny(token, "\n\x00") {
		return "", fmt.Errorf("%s must hold the token, on one line", f.tokenFile)
	}
	return token, nil
}

// config is this end's settings under a token.
func (f *controlFlags) config(token string, local trial.Local) (agent.Config, error) {
	key, err := agent.KeyOf(token)
	return agent.Config{Key: key, Version: version(), Ports: f.ports, Local: local}, err
}

// localFlags say what trials run with on this host. A peer has no say in them.
type localFlags struct{ trial.Local }

func (f *localFlags) register(flags *pflag.FlagSet) {
	f.MaxMemory = trial.DefaultMaxMemory
	flags.StringVar(&f.NIXL, "nixl-lib", "",
		"`path` of this host's libnixl_capi.so (default "+nixlVariable+", then the NIXL wheel's, then the system's)")
	flags.StringVar(&f.UCX, "ucx-lib", "",
		"`path` of this host's libucp, for trials without NIXL (default "+ucxVariable+", then the NIXL wheel's, then the system's)")
	flags.Var(countFlag(&f.GPUIndex, 0), "gpu-index", "the GPU that trials use on this host")
	flags.Var(sizeFlag(&f.MaxMemory), "max-memory", "the most memory that one trial may take on this host")
	f.registerMultipath(flags)
}

func (f *localFlags) registerMultipath(flags *pflag.FlagSet) {
	flags.BoolVar(&f.Multipath.Wanted, "multipath", false,
		"try Multipath TCP, which changes this host's network settings during each such trial; give it at both ends")
	flags.StringVar(&f.Multipath.Library, "multipath-lib", "", "`path` of this host's "+multipath.LibraryName+" (default the system's)")
}
