//go:build !linux

package confine

import (
	"errors"
	"net/netip"
)

// Only the builtin transport runs here, and it checks a credential on each connection.

// FileGap says why ExecWithoutUserFiles cannot work.
func FileGap() Gap { return "only Linux has Landlock" }

// ExecWithoutUserFiles always fails.
func ExecWithoutUserFiles([]string, ...string) error { return errors.ErrUnsupported }

// Libraries lists none.
func Libraries() []string { return nil }

// DropRights drops none.
func DropRights() []Gap { return nil }

// AdmitOnly guards nothing.
func AdmitOnly([]netip.Addr) (func(), []Gap) { return func() {}, nil }
