// Package textfile reads small text files as people really save them, and replaces files atomically.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kvtune/kvtune/internal/unit"
)

// ReadBytes reads a file, or a pipe, untouched. It stops as soon as the content passes limit.
func ReadBytes(path string, limit unit.Bytes) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if unit.Bytes(len(data)) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %s", path, limit)
	}
	return data, nil
}

// Read is ReadBytes and then Clean.
func Read(path string, limit unit.Bytes) (string, error) {
	data, err := ReadBytes(path, limit)
	return Clean(data), err
}

// Decoding wraps r so that a byte order mark is dropped, and UTF-16 that has one becomes UTF-8.
func Decoding(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Clean decodes data as Decoding does, and ends every line with LF.
func Clean(data []byte) string {
	decoded, _ := io.ReadAll(Decoding(bytes.NewReader(data))) // the decoders replace bad bytes, and never fail
	return lineEnds.Replace(string(decoded))
}

// Write replaces a file in one step, so that a failure leaves the old content. It keeps the file's mode and
// owner, and writes through a symbolic link. What is no regular file, such as /dev/stdout, is written in place.
func Write(path string, data []byte) error {
	old, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return create(path, data)
	case err != nil:
		return err
	case !old.Mode().IsRegular():
		return os.WriteFile(path, data, 0)
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(target), ".kvtune-*")
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	keepOwner(draft, old)
	err = errors.Join(draft.Chmod(old.Mode()), finish(draft, data))
	if err == nil {
		err = os.Rename(draft.Name(), target)
	}
	if err != nil {
		_ = os.Remove(draft.Name())
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

// create has no old content to protect, and lets the umask choose the mode.
func create(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	if err := finish(file, data); err != nil {
		_ = os.Remove(path)
		return err
	}
	return nil
}

func finish(file *os.File, data []byte) error {
	_, err := file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

// keepOwner is best effort: only root may give a file away.
func keepOwner(file *os.File, old fs.FileInfo) {
	if stat, ok := old.Sys().(*syscall.Stat_t); ok {
		_ = file.Chown(int(stat.Uid), int(stat.Gid))
	}
}
