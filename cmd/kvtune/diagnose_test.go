package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDiagnoseScrapesAURLTwice(t *testing.T) {
	var scrapes atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/metrics", r.URL.Path)
		count := 1000 + 50*scrapes.Add(1)
		fmt.Fprintf(w, "vllm:nixl_xfer_time_seconds_count %d\nvllm:nixl_xfer_time_seconds_sum %d\nvllm:nixl_bytes_transferred_sum %d\n", count, 2*count, count<<20)
	}))
	defer server.Close()
	saved := filepath.Join(t.TempDir(), "diagnosis.json")
	address := strings.Replace(server.URL, "//", "//me:opensesame@", 1) + "?key=opensesame"
	output, err := exec.Command("kvtune", "diagnose", "--decode-metrics", address, "--interval", "100ms", "--save", saved).CombinedOutput()
	require.NoError(t, err, "%s", output)
	file, err := os.ReadFile(saved)
	require.NoError(t, err)
	assert.Equal(t, int64(2), scrapes.Load())
	assert.Contains(t, string(file), "50 transfers of 1 MiB, 2000 ms each")
	assert.NotContains(t, string(output)+string(file), "opensesame")
}
