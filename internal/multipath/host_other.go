//go:build !linux

package multipath

import (
	"errors"
	"net/netip"

	"github.com/kvtune/kvtune/internal/unit"
)

var errNotLinux = errors.New("--multipath needs Linux at both ends")

// Prepare always fails.
func Prepare(string) (Offer, error) { return Offer{}, errNotLinux }

// Apply always fails.
func (Setup) Apply(unit.Role, netip.Addr, unit.PortRange) (func() error, error) {
	return nil, errNotLinux
}

// Watch sees nothing.
func Watch() func() (Traffic, error) {
	return func() (Traffic, error) { return Traffic{}, errNotLinux }
}
