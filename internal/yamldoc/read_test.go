package yamldoc

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLookupsFollowAliasesAndMerges(t *testing.T) {
	file, err := Parse("f", "a: &a {x: 1, y: 3.10}\nb: &b {y: 0, z: [p, *a]}\nc:\n  <<: [*a, *b]\n  x: own\n  n: ~\n---\n")
	require.NoError(t, err)
	root, err := file.Only()
	require.NoError(t, err)
	assert.Equal(t, "own", root.Get("c", "x").Text())
	assert.Equal(t, 5, root.Get("c", "x").Line())
	assert.Equal(t, "3.10", root.Get("c", "y").Text())
	assert.Equal(t, "1", root.Get("c", "z").Items()[1].Get("x").Text())
	assert.Len(t, root.Get("c").Entries(), 4)
	assert.True(t, root.Get("c", "n").IsNull())
	assert.Nil(t, root.Get("c", "x", "deeper"))
}

func aliasBomb() string {
	text := "a0: &a0 [x, x]\n"
	for i := 1; i < 60; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	return text
}

func TestRefusals(t *testing.T) {
	for want, text := range map[string]string{
		`f:3: the key "a" is already on line 1`:                "a: 1\nb: 2\n'a': 3\n",
		"f:2: this is a template":                              "a: 1\nb: {{ .Values.x }}\n",
		"f:3: this is a template":                              "a:\n  b: 1\n{{- if .Values.x }}\nc: 1\n",
		"f:2: not valid YAML: the line is indented with a tab": "a:\n\tb: 1\n",
		"f:2: the text is not UTF-8":                           "a: 1\n# caf\xe9\n",
		"f:1: not valid YAML: a Markdown":                      "```yaml\na: 1\n```\n",
		"f:1: not valid YAML: the line holds a no-break":       "a:\u00a01\nb: 2\n",
		"binary file":                     "a\x00",
		"refers to a value that holds it": "a: &a [*a]",
		"aliases expand":                  aliasBomb(),
		"values or 16 MiB":                "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 20) + "]",
		"f:1: nested deeper":              strings.Repeat("[", 101) + strings.Repeat("]", 101),
		"limit of 100 levels":             strings.Repeat("[", 100_000),
		"larger than the limit of 4 MiB":  strings.Repeat("#", int(MaxSize)+1),
		"only a map can be merged":        "<<: 1",
	} {
		_, err := Parse("f", text)
		assert.ErrorContains(t, err, want)
	}
}
