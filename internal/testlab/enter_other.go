//go:build !linux

package testlab

import "errors"

// Do needs network namespaces, which only Linux has.
func (h *Host) Do(func() error) error { return errors.ErrUnsupported }
