package main

import (
	"cmp"
	"context"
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
	"github.com/kvtune/kvtune/transport/nixl"
	"github.com/kvtune/kvtune/transport/ucx"
)

const (
	tokenVariable = "KVTUNE_TOKEN"
	ucxVariable   = "KVTUNE_UCX_LIB"
	nixlVariable  = "KVTUNE_NIXL_LIB"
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
type localFlags struct {
	trial.Local
	handed trial.Libraries // those of the client that started this agent through ssh
}

func (f *localFlags) register(flags *pflag.FlagSet) {
	f.MaxMemory = trial.DefaultMaxMemory
	flags.StringVar(&f.NIXL, "nixl-lib", "",
		"`path` of this host's libnixl_capi.so (default "+nixlVariable+", then the NIXL wheel's, then the system's)")
	flags.StringVar(&f.UCX, "ucx-lib", "",
		"`path` of this host's libucp, for trials without NIXL (default "+ucxVariable+", then the NIXL wheel's, then the system's)")
	flags.Var(countFlag(&f.GPUIndex, 0), "gpu-index", "the GPU that trials use on this host")
	flags.Var(sizeFlag(&f.MaxMemory), "max-memory", "the most memory that one trial may take on this host")
}

// resolve readies this process to start trials.
func (f *localFlags) resolve(ctx context.Context) (trial.Local, error) {
	if err := trial.HideMemory(); err != nil {
		logrus.Warnf("other processes of this user can read the token: %v", err)
	}
	local := f.Local
	namedNIXL, noNIXL := namedLibrary("NIXL", "libnixl_capi.so", cmp.Or(f.NIXL, os.Getenv(nixlVariable)))
	namedUCX, noUCX := namedLibrary("UCX", "libucp", cmp.Or(f.UCX, os.Getenv(ucxVariable)))
	if err := cmp.Or(noNIXL, noUCX); err != nil {
		return local, err
	}
	local.PreferUCX = namedNIXL == "" && (namedUCX != "" || f.handed.PreferUCX)
	if local.NIXL = cmp.Or(namedNIXL, ifPresent(f.handed.NIXL)); local.NIXL == "" {
		local.NIXL = nixl.FindLibrary(ctx)
	}
	if local.UCX = cmp.Or(namedUCX, ifPresent(f.handed.UCX)); local.UCX == "" {
		local.UCX = ucx.FindLibrary(ctx)
	}
	return local, nil
}

// namedLibrary gives the absolute path of a library that the user named, or "" for none.
// A wrong path is an error, so that it cannot turn into a quiet fallback.
func namedLibrary(what, file, path string) (string, error) {
	if path == "" {
		return "", nil
	}
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		err = fmt.Errorf("%s is a folder; name the %s file in it", path, file)
	}
	if err != nil {
		return "", fmt.Errorf("the %s library: %w", what, err)
	}
	return filepath.Abs(path)
}

func ifPresent(path string) string {
	if info, err := os.Stat(path); err != nil || info.IsDir() || !filepath.IsAbs(path) {
		return ""
	}
	return path
}
