package textfile

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/kvtune/kvtune/internal/testenv"
)

// acl is user::rw-, group::---, group:GROUP:rw-, mask::rw-, other::---, as the kernel stores it.
func acl(group uint32) []byte {
	data := binary.LittleEndian.AppendUint32(nil, 2)
	for _, entry := range [][3]uint32{{0x01, 6, ^uint32(0)}, {0x04, 0, ^uint32(0)}, {0x08, 6, group}, {0x10, 6, ^uint32(0)}, {0x20, 0, ^uint32(0)}} {
		data = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(data, entry[0]|entry[1]<<16), entry[2])
	}
	return data
}

// asUser runs f with the file rights of a user other than root.
func asUser(id int, f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // the thread ends with the goroutine
		if err := errors.Join(unix.Setfsgid(id), unix.Setfsuid(id)); err != nil {
			done <- err
			return
		}
		done <- f()
	}()
	return <-done
}

type access struct {
	owner, group, mode uint32
	attributes         map[string]string
	siblings           []string
}

func accessOf(t *testing.T, path string) access {
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(path, &stat))
	all, err := attributes(path)
	require.NoError(t, err)
	siblings, err := filepath.Glob(filepath.Dir(path) + "/*")
	require.NoError(t, err)
	return access{stat.Uid, stat.Gid, stat.Mode, all, siblings}
}

func openFile(t *testing.T) string {
	folder := t.TempDir()
	path := filepath.Join(folder, "file")
	require.NoError(t, errors.Join(os.Chmod(filepath.Dir(folder), 0o755), os.Chmod(folder, 0o777), os.WriteFile(path, []byte("old text"), 0o640)))
	return path
}

func TestWriteKeepsWhoMayReadAFile(t *testing.T) {
	testenv.Root(t)
	const owner, editor = 1001, 1002
	for name, c := range map[string]struct {
		user    int
		prepare func(path string) error
	}{
		"another's file, as root": {0, func(string) error { return nil }},
		"attributes":              {owner, func(path string) error { return unix.Setxattr(path, "user.note", []byte("x"), 0) }},
		"a denied group":          {owner, func(path string) error { return unix.Setxattr(path, "system.posix_acl_access", acl(7), 0) }},
		"a folder's default ACL": {owner, func(path string) error {
			return unix.Setxattr(filepath.Dir(path), "system.posix_acl_default", acl(7), 0)
		}},
		"another's file":  {editor, func(path string) error { return unix.Setxattr(path, "system.posix_acl_access", acl(editor), 0) }},
		"a closed folder": {owner, func(path string) error { return os.Chmod(filepath.Dir(path), 0o755) }},
		"a hard link":     {owner, func(path string) error { return os.Link(path, path+".link") }},
	} {
		t.Run(name, func(t *testing.T) {
			path := openFile(t)
			require.NoError(t, errors.Join(os.Chown(path, owner, owner), c.prepare(path)))
			before := accessOf(t, path)
			for _, text := range []string{"a longer, new text", "new"} {
				require.NoError(t, asUser(c.user, func() error { return Write(path, []byte(text), 0o666) }))
				assert.Equal(t, before, accessOf(t, path))
				for _, name := range before.siblings {
					assert.NoError(t, CheckUnchanged(name, []byte(text)))
				}
			}
		})
	}
}

func TestAFileThatIsReadOnlyOrHasChangedStays(t *testing.T) {
	for _, linked := range []bool{false, true} {
		path := openFile(t)
		if linked {
			require.NoError(t, os.Link(path, path+".link"))
		}
		assert.ErrorIs(t, Replace(path, []byte("as it was read"), []byte("new")), ErrChanged)
		require.NoError(t, os.Chmod(path, 0o444))
		assert.ErrorContains(t, Write(path, []byte("new"), 0o666), "it is read-only")
		assert.NoError(t, CheckUnchanged(path, []byte("old text")))
	}
}

func TestAFullDiskLeavesTheOldContent(t *testing.T) {
	testenv.Root(t)
	folder := t.TempDir()
	if err := unix.Mount("tmpfs", folder, "tmpfs", 0, "size=16k"); err != nil {
		testenv.Missing(t, "the right to mount")
	}
	defer func() { assert.NoError(t, unix.Unmount(folder, 0)) }()
	path := filepath.Join(folder, "file")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o644))
	for _, link := range []string{".1", ".2"} {
		before := accessOf(t, path)
		assert.ErrorIs(t, Write(path, []byte(strings.Repeat("x", 1<<16)), 0o666), unix.ENOSPC)
		assert.NoError(t, CheckUnchanged(path, []byte("old")))
		assert.Equal(t, before, accessOf(t, path))
		require.NoError(t, os.Link(path, path+link))
	}
}

func TestAPathThatCannotBeWrittenShowsBeforehand(t *testing.T) {
	folder := t.TempDir()
	for _, path := range []string{folder, folder + "/no/file", "/proc/file", folder + "/" + strings.Repeat("x", 300)} {
		assert.ErrorContains(t, CheckWritable(path), "cannot write "+path)
	}
	assert.NoError(t, CheckWritable(folder+"/new"))
	assert.NoFileExists(t, folder+"/new")
}
