package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sirupsen/logrus"

	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/transport/nixl"
	"github.com/kvtune/kvtune/transport/ucx"
)

// The variables that name a host's libraries.
const (
	NIXLVariable = "KVTUNE_NIXL_LIB"
	UCXVariable  = "KVTUNE_UCX_LIB"
)

// Libraries are what a host's trials load.
type Libraries struct {
	NIXL string `json:"nixl,omitempty"` // see nixl.FindLibrary
	UCX  string `json:"ucx,omitempty"`  // see ucx.FindLibrary
	// PreferUCX is set where the user named a UCX library and no NIXL. Auto then skips NIXL.
	PreferUCX bool `json:"prefer_ucx,omitempty"`
}

// Local is what a host decides for itself, whatever its peer asks.
type Local struct {
	Libraries
	GPUIndex  int
	MaxMemory unit.Bytes
	Multipath Multipath
}

// Multipath is a host's consent to changes of its network settings, for as long as a trial lasts.
type Multipath struct {
	Wanted  bool
	Library string           // that the user named, or ""
	Likely  string           // a path to try: the one that the user named for another host
	Offer   *multipath.Offer `json:"-"` // set by ResolveMultipath, where it is wanted
}

// ResolveMultipath is the part of Resolve that a probe needs too.
func (l Local) ResolveMultipath() (Local, error) {
	if !l.Multipath.Wanted && l.Multipath.Library != "" {
		return l, errors.New("--multipath-lib goes with --multipath")
	} else if !l.Multipath.Wanted {
		return l, nil
	}
	library, err := namedLibrary("multipath", multipath.LibraryName, l.Multipath.Library)
	if err != nil {
		return l, err
	}
	offer, err := multipath.Prepare(cmp.Or(library, ifPresent(l.Multipath.Likely)))
	l.Multipath.Offer = &offer
	return l, err
}

// Resolve readies this process to start trials. Each library is the one that the user named, or else the one in likely if
// that exists here, or else is searched for.
func (l Local) Resolve(ctx context.Context, likely Libraries) (Local, error) {
	if err := hideMemory(); err != nil {
		logrus.Warnf("other processes of this user can read the token: %v", err)
	}
	namedNIXL, noNIXL := namedLibrary("NIXL", "libnixl_capi.so", cmp.Or(l.NIXL, os.Getenv(NIXLVariable)))
	namedUCX, noUCX := namedLibrary("UCX", "libucp", cmp.Or(l.UCX, os.Getenv(UCXVariable)))
	if err := cmp.Or(noNIXL, noUCX); err != nil {
		return l, err
	}
	l.PreferUCX = namedNIXL == "" && (namedUCX != "" || likely.PreferUCX)
	if l.NIXL = cmp.Or(namedNIXL, ifPresent(likely.NIXL)); l.NIXL == "" {
		l.NIXL = nixl.FindLibrary(ctx)
	}
	if l.UCX = cmp.Or(namedUCX, ifPresent(likely.UCX)); l.UCX == "" {
		l.UCX = ucx.FindLibrary(ctx)
	}
	return l.ResolveMultipath()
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
