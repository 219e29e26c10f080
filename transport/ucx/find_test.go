package ucx

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheWheelThatTheEngineLoadsIsFound(t *testing.T) {
	venv := t.TempDir()
	t.Setenv("PATH", "")
	t.Setenv("VIRTUAL_ENV", venv)
	install := func(file, content string) string {
		path := filepath.Join(venv, "lib", "python3.12", "site-packages", file)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
		return path
	}
	old := install("nixl.libs/libucp-0a1b2c3d.so.0.0.0", "")
	assert.Equal(t, old, FindLibrary(t.Context()))

	cu12, cu13 := install("nixl_cu12.libs/libucp-11111111.so.0.0.0", ""), install("nixl_cu13.libs/libucp-22222222.so.0.0.0", "")
	assert.Equal(t, cu13, FindLibrary(t.Context()), "without torch, the newest")

	install("torch/version.py", "__all__ = ['cuda']\ncuda: Optional[str] = '12.8'\n")
	assert.Equal(t, cu12, FindLibrary(t.Context()), "torch's CUDA decides")

	require.NoError(t, os.Remove(cu12))
	install("nixl_cu12/__init__.py", "")
	assert.Equal(t, systemLibrary, FindLibrary(t.Context()), "a package built from source has no UCX of its own")

	install("torch/version.py", "cuda = '14.0'\n")
	assert.Equal(t, systemLibrary, FindLibrary(t.Context()), "never the wheel of another CUDA major")
}

func TestVersionsAreLabelled(t *testing.T) {
	assert.ErrorContains(t, Info{Version: "1.17.0"}.supported(), "needs 1.18 or later")
	assert.NoError(t, Info{Version: "1.18.0"}.supported())
	assert.False(t, Info{Version: "1.22.3"}.Untested())
	assert.True(t, Info{Version: "1.23.0"}.Untested())
	assert.True(t, Info{Version: "2.0.0"}.Untested())
}
