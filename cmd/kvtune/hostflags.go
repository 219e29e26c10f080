package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/transport/ucx"
)

const (
	tokenVariable   = "KVTUNE_TOKEN"
	libraryVariable = "KVTUNE_UCX_LIB"
)

// controlFlags are what either end of a control connection needs.
type controlFlags struct {
	tokenFile string
	handed    string // the token that --ssh handed over
	ports     unit.PortRange
}

func (f *controlFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.tokenFile, "token-file", "", "read the shared token from this `file`, not from "+tokenVariable)
	flags.Var(portsFlag(&f.ports), "ports", "keep all data ports within this range, such as 40000-40031 (default any)")
}

// token is the shared secret, or "" if none was given.
func (f *controlFlags) token() (string, error) {
	if f.tokenFile == "" {
		return cmp.Or(f.handed, strings.TrimSpace(os.Getenv(tokenVariable))), nil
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
	flags.StringVar(&f.Library, "ucx-lib", "",
		"`path` of this host's libucp (default "+libraryVariable+", then the NIXL wheel's, then the system's)")
	flags.Var(countFlag(&f.GPUIndex, 0), "gpu-index", "the GPU that trials use on this host")
	flags.Var(sizeFlag(&f.MaxMemory), "max-memory", "the most memory that one trial may take on this host")
}

// resolve readies this process to start trials.
func (f *localFlags) resolve(ctx context.Context) (trial.Local, error) {
	if err := trial.HideMemory(); err != nil {
		logrus.Warnf("other processes of this user can read the token: %v", err)
	}
	local := f.Local
	if local.Library = cmp.Or(local.Library, os.Getenv(libraryVariable)); local.Library == "" {
		local.Library = ucx.FindLibrary(ctx)
		return local, nil
	}
	// A library that was asked for by name must not turn into a quiet fallback.
	info, err := os.Stat(local.Library)
	if err == nil && info.IsDir() {
		err = errors.New(local.Library + " is a folder; name the libucp file in it")
	}
	if err != nil {
		return local, fmt.Errorf("the UCX library: %w", err)
	}
	local.Library, err = filepath.Abs(local.Library)
	return local, err
}
