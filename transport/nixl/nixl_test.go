package nixl

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheNIXLThatTheEngineLoadsIsFound(t *testing.T) {
	venv := t.TempDir()
	t.Setenv("PATH", "")
	t.Setenv("VIRTUAL_ENV", venv)
	write := func(file, content string) string {
		path := filepath.Join(venv, file)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
		return path
	}
	const site = "lib/python3.12/site-packages/"
	system := write("system/libnixl_capi.so", "")
	t.Setenv(PluginDir, filepath.Join(venv, "system", "plugins"))
	assert.Equal(t, system, FindLibrary(t.Context()))

	cu13 := write(site+".nixl_cu13.mesonpy.libs/libnixl_capi.so", "")
	assert.Equal(t, cu13, FindLibrary(t.Context()))

	write(site+"torch/version.py", "cuda: Optional[str] = '12.8'\n")
	assert.Equal(t, system, FindLibrary(t.Context()), "never the wheel of another CUDA major")

	cu12 := write(site+".nixl_cu12.mesonpy.libs/libnixl_capi.so", "")
	assert.Equal(t, cu12, FindLibrary(t.Context()))
}
