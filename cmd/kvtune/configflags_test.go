package main

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The report's next command repeats the paths, and no output may overwrite one of the files.
func TestConfigKeepsWhatTheUserNamedApartFromWhatWasRead(t *testing.T) {
	const folder = "../../docs/examples/llm-d"
	var (
		job jobFlags
		cmd cobra.Command
	)
	job.register(cmd.Flags())
	require.NoError(t, cmd.ParseFlags([]string{"--config", folder}))
	_, err := job.configure(&cmd, nil, 0)
	require.NoError(t, err)
	assert.Equal(t, []string{folder}, job.config.paths)
	require.Greater(t, len(job.config.files), 1)
	assert.FileExists(t, job.config.files[1])
}
