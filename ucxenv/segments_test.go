package ucxenv

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestSizesReadAsUCXReadsThem(t *testing.T) {
	for value, want := range map[string]Bytes{"1M": 1 << 20, "1mb": 1 << 20, "1024K": 1 << 20, "256KB": 256 << 10, "1g": 1 << 30, "77": 77} {
		got, err := ParseSize(value)
		require.NoError(t, err, value)
		assert.Equal(t, want, got, value)
	}
	for _, value := range []string{"1MiB", "1Mi", "1.5m", "1 m", "0x100000", "", "99999999999t"} {
		_, err := ParseSize(value)
		assert.Error(t, err, value)
	}
}

func TestFormatSizeIsExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := Bytes(rapid.Int64Range(0, 1<<20).Draw(t, "number") << rapid.IntRange(0, 40).Draw(t, "shift"))
		got, err := ParseSize(FormatSize(size))
		require.NoError(t, err)
		assert.Equal(t, size, got)
	})
}

func TestPairIsSafeOnlyIfEveryTXFitsEveryRX(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.SampledFrom([]Bytes{8 << 10, 64 << 10, 1 << 20}), 4, 4).Draw(t, "sizes")
		pair := Pair{
			Prefill: Set{TXSegSize: FormatSize(sizes[0]), RXSegSize: FormatSize(sizes[1])},
			Decode:  Set{TXSegSize: FormatSize(sizes[2]), RXSegSize: FormatSize(sizes[3])},
		}
		assert.Equal(t, max(sizes[0], sizes[2]) <= min(sizes[1], sizes[3]), pair.Check() == nil)
	})
}

func TestCheckNamesTheEndThatCrashes(t *testing.T) {
	assert.EqualError(t, Pair{Prefill: SegmentsOf(1 << 20)}.Check(),
		"prefill's TX segment (1m) is above decode's RX segment (64k), which crashes decode")
	assert.ErrorContains(t, Both(Set{TXSegSize: "1m"}).Check(), "does not start")
	assert.NoError(t, Both(Set{"UCX_TX_SEG_SIZE": "1m"}).Check(), "UCX does not read the name without TCP_")
}
