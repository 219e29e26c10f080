//go:build !linux || noucx

package ucx

import (
	"errors"

	"github.com/kvtune/kvtune/transport"
)

var errUnsupported = errors.New("this build of kvtune cannot load UCX (it is static, or not for Linux)")

// Open always fails in this build.
func Open(Options) (transport.Backend, Info, error) { return nil, Info{}, errUnsupported }

// OptionNames always fails in this build.
func OptionNames(string) ([]string, Info, error) { return nil, Info{}, errUnsupported }
