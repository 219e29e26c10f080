//go:build !noucx

package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// injected is the env of workers that had old, once kvtune inject has written segments of that size.
func (b *testbed) injected(old ucxenv.Pair, size unit.Bytes, flags ...string) ucxenv.Pair {
	dir := b.tb.TempDir()
	save := func(name string, env ucxenv.Set) string {
		path, text := filepath.Join(dir, name), "MODEL=m\n"
		for variable, value := range env {
			text += variable + "=" + value + "\n"
		}
		require.NoError(b.tb, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	wanted := save("wanted", ucxenv.SegmentsOf(size))
	prefill, decode := save("prefill.env", old.Prefill), save("decode.env", old.Decode)
	args := slices.Concat([]string{"inject", "--write", "--prefill-env", wanted, "--decode-env", wanted, prefill, decode}, flags)
	output, err := b.command(b.Decode, args...).CombinedOutput()
	require.NoError(b.tb, err, "%s", output)
	read := func(path string) ucxenv.Set {
		entries, err := envfile.Read(path)
		require.NoError(b.tb, err)
		return envfile.Set(entries)
	}
	return ucxenv.Pair{Prefill: read(prefill), Decode: read(decode)}
}

func TestOldAndNewWorkersExchangeKVThroughARollingUpdate(t *testing.T) {
	testlab.Parallel(t)
	b := newTestbed(t, testlab.Open(t))
	// A read sends its data from prefill to decode, so each call tests prefill's TX against decode's RX.
	sends := func(from, to ucxenv.Pair) error {
		return b.connects(ucxenv.Pair{Prefill: from.Prefill, Decode: to.Decode})
	}
	meet := func(old, now ucxenv.Pair) {
		t.Helper()
		assert.NoError(t, sends(old, now))
		assert.NoError(t, sends(now, old))
	}

	var defaults ucxenv.Pair
	staged := b.injected(defaults, unit.MiB)
	grown := b.injected(staged, unit.MiB, "--stage", "tx")
	assert.Equal(t, [2]string{"64k", "1m"}, [2]string{staged.Prefill[ucxenv.TXSegSize], grown.Prefill[ucxenv.TXSegSize]})
	meet(defaults, b.injected(defaults, unit.MiB, "--stage", "rx"))
	meet(defaults, staged)
	meet(staged, grown)
	assert.Error(t, sends(grown, defaults), "growing needs its first stage")

	shrunk := b.injected(grown, 64*unit.KiB)
	assert.Equal(t, "64k", shrunk.Prefill[ucxenv.TXSegSize])
	meet(grown, shrunk)
	assert.Error(t, sends(grown, b.injected(grown, 64*unit.KiB, "--restart-together")), "RX may fall only once no old worker is left")
}
