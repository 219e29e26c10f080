package testenv

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// OpenWhole reads a file that an earlier release saved, and fails the test if any of it is lost or changed.
// Such a fixture is never rewritten. The migrated fields, such as .a.b, now have another form, and the caller checks them.
func OpenWhole[Document any](t *testing.T, path string, decode func(string) (*Document, error), migrated ...string) *Document {
	t.Helper()
	saved, err := os.ReadFile(path)
	require.NoError(t, err)
	document, err := decode(string(saved))
	require.NoError(t, err)
	again, err := json.Marshal(document)
	require.NoError(t, err)
	assertHolds(t, again, saved, "", migrated)
	return document
}

// assertHolds allows fields that were added since.
func assertHolds(t *testing.T, now, then json.RawMessage, where string, migrated []string) {
	switch {
	case slices.Contains(migrated, where):
	case bytes.HasPrefix(then, []byte("{")):
		var fieldsNow, fieldsThen map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(then, &fieldsThen))
		require.NoError(t, json.Unmarshal(now, &fieldsNow), where)
		for name, value := range fieldsThen {
			assertHolds(t, fieldsNow[name], value, where+"."+name, migrated)
		}
	case bytes.HasPrefix(then, []byte("[")):
		var itemsNow, itemsThen []json.RawMessage
		require.NoError(t, json.Unmarshal(then, &itemsThen))
		require.NoError(t, json.Unmarshal(now, &itemsNow), where)
		require.Len(t, itemsNow, len(itemsThen), where)
		for i, value := range itemsThen {
			assertHolds(t, itemsNow[i], value, fmt.Sprintf("%s[%d]", where, i), migrated)
		}
	default:
		assert.JSONEq(t, string(then), string(now), where)
	}
}
