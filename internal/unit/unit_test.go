package unit

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestParseBytes(t *testing.T) {
	for text, want := range map[string]Bytes{
		"4096": 4096, "64KiB": 65536, "64k": 65536, "2 mib": 2 << 20, "1.5Gi": 3 << 29, "1MB": 1e6, "7B": 7,
	} {
		got, err := ParseBytes(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "-1", "1e3", "MiB", "4ib", "99999999999T"} {
		_, err := ParseBytes(text)
		assert.Error(t, err, text)
	}
}

func TestQuantitiesPrintWithTheirUnit(t *testing.T) {
	assert.Equal(t, "843.75 MiB", Bytes(884736000).String())
	assert.Equal(t, "9.18 Gbit/s", RateOf(1146880000, time.Second).String())
	assert.Equal(t, "0.478 Gbit/s", Rate(0.4781).String())
	assert.Equal(t, "1147 ms", Duration(Rate(8).TimeFor(1146880000)).String())
}

func TestDurationSurvivesJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Duration(rapid.Int64Range(0, int64(time.Hour)).Draw(t, "duration"))
		data, err := json.Marshal(want)
		require.NoError(t, err)
		var got Duration
		require.NoError(t, json.Unmarshal(data, &got))
		assert.Equal(t, want, got)
	})
}

func TestEstimateLiesAmongItsSamples(t *testing.T) {
	assert.Equal(t, "3.00 (2.00-4.00)", EstimateOf([]Rate{5, 1, 4, 2, 3}).String())
	rapid.Check(t, func(t *rapid.T) {
		rates := rapid.Map(rapid.IntRange(0, 400), func(n int) Rate { return Rate(n) })
		samples := rapid.SliceOfN(rates, 1, 20).Draw(t, "samples")
		e := EstimateOf(samples)
		assert.True(t, slices.IsSorted([]Rate{slices.Min(samples), e.Low, e.Median, e.High, slices.Max(samples)}))
		assert.Equal(t, samples, e.Samples)
	})
}

func TestParsePortRange(t *testing.T) {
	ports, err := ParsePortRange("40000-40031")
	require.NoError(t, err)
	assert.Equal(t, 32, ports.Count())
	assert.False(t, ports.Contains(40032))
	for _, text := range []string{"", "0", "9-3", "1-70000", "a-b"} {
		_, err := ParsePortRange(text)
		assert.Error(t, err, text)
	}
}
