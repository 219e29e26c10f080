//go:build !linux || noucx

package nixl

import (
	"errors"

	"github.com/kvtune/kvtune/transport"
)

// Open always fails in this build.
func Open(Options) (transport.Agent, Info, error) {
	return nil, Info{}, errors.New("this build of kvtune cannot load NIXL (it is static, or not for Linux)")
}
