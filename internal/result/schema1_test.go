package result

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/profiles"
)

const schema1 = "../../testdata/schema1/"

// flatLayers are the fields of a saved model that became its list of layer kinds.
var flatLayers = []string{".workload.model.full_layers", ".workload.model.kv_heads", ".workload.model.head_dim"}

func TestResultsOfSchema1OpenWhole(t *testing.T) {
	tuned := testenv.OpenWhole(t, schema1+"tune.json", Decode[Result], flatLayers...)
	assert.Equal(t, tuned.Rate, tuned.Candidate(Pick).Fresh.Median)
	assert.NoError(t, tuned.Env.Check())

	fleet := testenv.OpenWhole(t, schema1+"fleet.json", Decode[Result], flatLayers...)
	assert.Len(t, fleet.Pairs, 2)
	fromLog, err := Load(schema1 + "fleet.log")
	require.NoError(t, err)
	assert.Equal(t, fleet, fromLog)

	for _, saved := range []*Result{tuned, fleet} {
		assert.Equal(t, []profiles.LayerKind{{Count: 28, KVHeads: 8, KeyDim: 128, ValueDim: 128}}, saved.Workload.Model.Layers)
		transfer, err := saved.Workload.Transfer()
		require.NoError(t, err)
		assert.Equal(t, saved.Transfer, transfer)
	}
}

func TestANewerOrACutResultIsRefusedByName(t *testing.T) {
	saved, err := os.ReadFile(schema1 + "tune.json")
	require.NoError(t, err)
	_, err = Decode[Result](strings.Replace(string(saved), `"schema": 1`, `"schema": 2`, 1))
	assert.EqualError(t, err, "the file has schema 2, and this kvtune reads up to 1")
	for length := 1; length < len(saved)-2; length += 97 {
		_, err = Decode[Result](string(saved[:length]))
		require.ErrorContains(t, err, "cut short", "at %d bytes", length)
	}
}
