package textfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// swap replaces a file atomically. The temporary file has no name until it is complete, so a process that is killed leaves
// none behind.
func swap(path string, old, data []byte) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil || stat.Nlink > 1 {
		return errNoTempFile
	}
	temp, err := os.OpenFile(filepath.Dir(path), os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err != nil {
		return errNoTempFile
	}
	defer func() { _ = temp.Close() }() // Sync reports what Close could
	if _, err := temp.Write(data); err != nil {
		return err
	}
	unnamed := fmt.Sprint("/proc/self/fd/", temp.Fd())
	if temp.Chown(int(stat.Uid), int(stat.Gid)) != nil || copyAttributes(path, unnamed) != nil || unix.Chmod(unnamed, stat.Mode&0o7777) != nil {
		return errNoTempFile
	}
	if err := temp.Sync(); err != nil {
		return err
	}
	if err := CheckUnchanged(path, old); err != nil {
		return err
	}
	named := filepath.Join(filepath.Dir(path), ".kvtune-"+rand.Text())
	if unix.Linkat(unix.AT_FDCWD, unnamed, unix.AT_FDCWD, named, unix.AT_SYMLINK_FOLLOW) != nil {
		return errNoTempFile
	}
	if unix.Rename(named, path) != nil { // as for a file that is mounted into a container
		return errors.Join(errNoTempFile, os.Remove(named))
	}
	return nil
}

// copyAttributes copies the extended attributes of one file to another, the ACL among them, and removes any that the
// target inherited from its folder.
func copyAttributes(from, to string) error {
	wanted, err := attributes(from)
	present, presentErr := attributes(to)
	err = errors.Join(err, presentErr)
	for name := range present {
		if _, stays := wanted[name]; !stays {
			err = errors.Join(err, unix.Removexattr(to, name))
		}
	}
	for name, value := range wanted {
		if have, set := present[name]; !set || have != value {
			err = errors.Join(err, unix.Setxattr(to, name, []byte(value), 0))
		}
	}
	return err
}

func attributes(path string) (map[string]string, error) {
	const largest = 64 << 10 // the kernel's limit, for the list and for a value
	buffer, all := make([]byte, largest), map[string]string{}
	size, err := unix.Listxattr(path, buffer)
	if err != nil {
		return nil, err
	}
	for name := range strings.FieldsFuncSeq(string(buffer[:size]), func(r rune) bool { return r == 0 }) {
		if size, err = unix.Getxattr(path, name, buffer); err != nil {
			return nil, err
		}
		all[name] = string(buffer[:size])
	}
	return all, nil
}
