//go:build !linux

package textfile

// swap always fails here, since macOS keeps ACLs where they cannot be copied as attributes.
func swap(string, []byte, []byte) error { return errNoTempFile }
