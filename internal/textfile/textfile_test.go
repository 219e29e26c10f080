package textfile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSavedFormsReadLikeACleanFile(t *testing.T) {
	for _, saved := range []string{"a\nb\n", "\xef\xbb\xbfa\r\nb\r\n", "a\rb\r", "\xff\xfea\x00\r\x00\n\x00b\x00\n\x00", "\xfe\xff\x00a\x00\n\x00b\x00\n"} {
		assert.Equal(t, "a\nb\n", Clean([]byte(saved)), "%q", saved)
	}
}

func TestAnEndlessFileIsRefusedAtTheLimit(t *testing.T) {
	_, err := Read("/dev/zero", 1024)
	assert.EqualError(t, err, "/dev/zero is larger than the limit of 1 KiB")
}

func TestWriteKeepsTheModeAndTheLink(t *testing.T) {
	dir := t.TempDir()
	file, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
	require.NoError(t, os.WriteFile(file, []byte("old"), 0o640))
	require.NoError(t, os.Symlink("file", link))
	require.NoError(t, Write(link, []byte("new"), 0o666))

	content, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, "new", string(content))
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o640), info.Mode())
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 2, "no draft is left behind")
}
