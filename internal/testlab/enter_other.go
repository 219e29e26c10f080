//go:build !linux

package testlab

import (
	"errors"
	"os"
)

// Do needs network namespaces, which only Linux has.
func (h *Host) Do(func() error) error { return errors.ErrUnsupported }

func (h *Host) openTunnel(string, bool) *os.File { return nil }
