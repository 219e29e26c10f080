package envfile

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/ucxenv"
)

func TestForms(t *testing.T) {
	type set = ucxenv.Set
	for text, want := range map[string]set{
		"A=1\nB=two words # why\n\n# C=3\nA=2":            {"A": "2", "B": "two words"},
		"\ufeffA=1\r\nB='x'\r\n":                          {"A": "1", "B": "x"},
		"\xff\xfeA\x00=\x001\x00\r\x00\n\x00":             {"A": "1"},
		"  A = 1  \nB=\nC= # none\nD=a#b\nPASSED\n":       {"A": "1", "B": "", "C": "", "D": "a#b"},
		`J={"a": "b c"}`:                                  {"J": `{"a": "b c"}`},
		`A="x" y`:                                         {"A": `"x" y`},
		"#!/bin/sh\nset -e\nexport A=1 B='x y' C= D=4":    {"A": "1", "B": "x y", "C": "", "D": "4"},
		"export A=1 \\\n  B=2; export C=3 && export D=4":  {"A": "1", "B": "2", "C": "3", "D": "4"},
		`export A='it'\''s' B=$(hostname -i) C="$HOME"`:   {"A": "it's", "B": "$(hostname -i)", "C": "$HOME"},
		"declare -x A=\"q\\\"\\$\"\ndeclare -x OLDPWD\n":  {"A": `q"$`},
		`declare -rx A=$'a\n%d\''`:                        {"A": "a\n%d'"},
		"A=\"one\ntwo\"\nB=2":                             {"A": "one\ntwo", "B": "2"},
		"UCX_TLS=tcp UCX_NET_DEVICES=eth0 \\\nB=1":        {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "eth0", "B": "1"},
		"A=1\nBASH_FUNC_f%%=() {  echo a\n echo b\n}\nB=": {"A": "1", "BASH_FUNC_f%%": "() {  echo a", "B": ""},
		"A=1\x00B=x\ny # z\x00":                           {"A": "1", "B": "x\ny # z"},
		"# the defaults are best\n":                       {},
	} {
		entries, err := Parse("f", []byte(text))
		require.NoError(t, err, text)
		assert.Equal(t, want, Set(entries), text)
	}
}

func TestVariablesAheadOfACommand(t *testing.T) {
	type set = ucxenv.Set
	for text, want := range map[string]set{
		"UCX_TLS=tcp,cuda_copy vllm serve m":                 {"UCX_TLS": "tcp,cuda_copy"},
		`UCX_TLS="tcp,cuda_copy" python3 -m x`:               {"UCX_TLS": "tcp,cuda_copy"},
		"UCX_TLS=tcp A=1 \\\n ./start.sh":                    {"UCX_TLS": "tcp", "A": "1"},
		"UCX_TLS=tcp; export A=1":                            {"UCX_TLS": "tcp", "A": "1"},
		"A=0 VLLM_NIXL_HOST=$(hostname -i) UCX_TLS=tcp $CMD": {"A": "0", "VLLM_NIXL_HOST": "$(hostname -i)", "UCX_TLS": "tcp"},
		// These are values, sound or not.
		"UCX_TLS=tcp, cuda_copy\nA=--model /m":     {"UCX_TLS": "tcp, cuda_copy", "A": "--model /m"},
		`SGLANG_DISAGGREGATION_X={"path": "/a b"}`: {"SGLANG_DISAGGREGATION_X": `{"path": "/a b"}`},
	} {
		entries, err := Parse("f", []byte(text))
		require.NoError(t, err, text)
		assert.Equal(t, want, Set(entries), text)
	}
}

func TestUnsetTakesBackEarlierValuesOnly(t *testing.T) {
	entries, err := Parse("f", []byte("A=1\nexport B=2 C=3\nunset -v A B # not C\n# unset C\nB=4\n"))
	require.NoError(t, err)
	assert.Equal(t, ucxenv.Set{"B": "4", "C": "3"}, Set(entries))
}

func TestLinesCountThroughValuesOfSeveralLines(t *testing.T) {
	entries, err := Parse("f", []byte("# c\nA='1\n2'\nexport B=1 \\\n C=2\n"))
	require.NoError(t, err)
	assert.Equal(t, []Entry{{"A", "1\n2", 2}, {"B", "1", 4}, {"C", "2", 5}}, entries)
}

func TestOtherFilesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		" \n":                                 "f: the file is empty",
		"\x7fELF\x02\x01\x00\x00\x03=\x00":    "f is a binary file",
		"{\n  \"schema\": 1\n}":               "f looks like JSON",
		"type: service\nenv:\n  - UCX_TLS=a":  "f looks like YAML",
		"# HELP x\nvllm:x_total{a=\"b\"} 1.0": "f looks like Prometheus metrics",
		"INFO 01-02 10:11:12 started":         "f looks like a log",
		"A=1\nUCX_TLS: tcp":                   `f:2: this is not a NAME=value line`,
		"A=1\n-e UCX_TLS=tcp":                 "f:2:",
		"A=1\nUCX_TLS=\"tcp\nB=2":             "f:2: the value of UCX_TLS opens a quote",
		"hello\n":                             "no NAME=value line",
	} {
		_, err := Parse("f", []byte(text))
		assert.ErrorContains(t, err, want, text)
	}
}

func FuzzScan(f *testing.F) {
	f.Add("export A='x' B=\"y\\\"\" \\\r\n C=$'\\n'; D = a b # c\n")
	f.Fuzz(func(t *testing.T, text string) {
		found, _ := Scan("f", text)
		end := 0
		for _, a := range found {
			require.True(t, end <= a.Start && a.Start < a.ValueStart && a.ValueStart <= a.End)
			require.True(t, strings.HasPrefix(text[a.Start:a.End], a.Name))
			require.Equal(t, 1+strings.Count(text[:a.Start], "\n"), a.Line)
			end = a.End
		}
	})
}
