package profiles

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each line of the file is a workload with flat layers, and the transfer that the release which saved it worked out.
func TestAModelSavedWithFlatLayersGivesTheSameTransfer(t *testing.T) {
	text, err := os.ReadFile("../testdata/schema1/workloads.jsonl")
	require.NoError(t, err)
	require.NotEmpty(t, text)
	for line := range strings.Lines(string(text)) {
		var saved struct {
			Workload Workload
			Transfer Transfer
		}
		require.NoError(t, json.Unmarshal([]byte(line), &saved))
		got, err := saved.Workload.Transfer()
		require.NoError(t, err, line)
		assert.Equal(t, saved.Transfer, got, line)

		again, err := json.Marshal(saved.Workload)
		require.NoError(t, err)
		var reopened Workload
		require.NoError(t, json.Unmarshal(again, &reopened))
		assert.Equal(t, saved.Workload, reopened)
	}
}
