package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// The modes of a new file.
const (
	Public  fs.FileMode = 0o666
	Private fs.FileMode = 0o600
)

// ErrChanged is wrapped by the error for a file that someone else has written since it was read.
var ErrChanged = errors.New("changed while kvtune was editing it")

// CheckWritable says why Write would fail, as far as that shows without writing. A file that
// nobody may write is refused for root too, since its mode says that it is to stay as it is.
func CheckWritable(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = checkCreatable(path)
	case err != nil:
	case info.IsDir():
		err = errors.New("it is a folder")
	case info.Mode().Perm()&0o222 == 0:
		err = errors.New("it is read-only")
	case info.Mode().IsRegular():
		var file *os.File
		if file, err = os.OpenFile(path, os.O_WRONLY, 0); err == nil {
			err = file.Close()
		}
	default:
		err = unix.Access(path, unix.W_OK)
	}
	if cause, isPath := errors.AsType[*fs.PathError](err); isPath {
		err = cause.Err
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

// checkCreatable creates the file and removes it again, since root passes every check of permissions and still cannot
// write everywhere.
func checkCreatable(path string) error {
	if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
		return fmt.Errorf("there is no folder %s", filepath.Dir(path))
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	made, err := filepath.EvalSymlinks(path)
	return errors.Join(err, file.Close(), os.Remove(made))
}

// Write gives a file new content, and keeps its owner, mode, ACL, other attributes and links.
// A new file gets mode, less the umask. What is no regular file, such as /dev/stdout, is simply written to.
func Write(path string, data []byte, mode fs.FileMode) error {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return create(path, data, mode)
	} else if err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, data, 0)
	}
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return Replace(path, old, data)
}

// Replace is Write for a file that must still hold old. After a failure it still does.
func Replace(path string, old, data []byte) error {
	if err := CheckWritable(path); err != nil {
		return err
	}
	target, err := filepath.EvalSymlinks(path)
	if err == nil {
		err = swap(target, old, data)
	}
	if errors.Is(err, errNoTempFile) {
		err = overwrite(target, old, data)
	}
	if errors.Is(err, ErrChanged) {
		return fmt.Errorf("%s %w", path, err)
	} else if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

// errNoTempFile means that the file cannot be replaced by renaming another, and has to be overwritten in place.
var errNoTempFile = errors.New("the file cannot be replaced in one step")

// CheckUnchanged returns ErrChanged unless the file holds old.
func CheckUnchanged(path string, old []byte) error {
	if now, err := os.ReadFile(path); err != nil || !bytes.Equal(now, old) {
		return ErrChanged
	}
	return nil
}

// overwrite writes the part that lengthens the file first, so that a full disk fails before any old byte is lost.
func overwrite(path string, old, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // Sync reports what Close could
	if err := CheckUnchanged(path, old); err != nil {
		return err
	}
	shared := min(len(old), len(data))
	if _, err = file.WriteAt(data[shared:], int64(shared)); err == nil {
		_, err = file.WriteAt(data[:shared], 0)
	}
	if err != nil {
		_, _ = file.WriteAt(old, 0) // err already says that the file cannot be written
		data = old
	}
	return errors.Join(err, file.Truncate(int64(len(data))), file.Sync())
}

func create(path string, data []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}

// IsAmong reports whether path is a regular file that one of the others names too, by any link.
func IsAmong(path string, others []string) bool {
	target, err := os.Stat(path)
	return err == nil && target.Mode().IsRegular() && slices.ContainsFunc(others, func(other string) bool {
		info, err := os.Stat(other)
		return err == nil && os.SameFile(info, target)
	})
}
