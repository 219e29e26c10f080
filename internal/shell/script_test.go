package shell

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatReachesTheServer(t *testing.T) {
	for text, want := range map[string]Reach{
		"export A=1 && serve":                       Always,
		"A=1 serve":                                 Always,
		"exec env A=1 serve":                        Always,
		"f() { serve; }; A=1 f":                     Maybe,
		"f() { serve; }; A=1 other; f":              Never,
		"[ -e x ] && export A=1; serve":             Maybe,
		"[[ -e x ]] && cd y && export A=1 && serve": Always,
		"set -a; A=1; serve":                        Always,
		"(export A=1; serve) &":                     Always,
		"export A=1; serve ${{ run.args }}":         Always,
		"test -e x || export A=1; serve":            Maybe,
		"if x; then export A=1; fi; serve":          Maybe,
		"f() { serve; }; export A=1; f":             Maybe,
		"A=1 other; serve":                          Never,
		"serve; export A=1":                         Never,
		"export A=1 && other &\nserve":              Never,
		"export A=1 | cat; serve":                   Never,
		"if x; then export A=1; else serve; fi":     Never,
		"case x in a) export A=1;; b) serve;; esac": Never,
	} {
		s, err := Parse(text)
		require.NoError(t, err, text)
		serve := s.Calls[slices.IndexFunc(s.Calls, func(c Call) bool { return c.Words[0] == "serve" })]
		assert.Equal(t, want, s.Assignments[0].Reaches(serve), text)
	}
}

func TestLimits(t *testing.T) {
	_, err := Parse(strings.Repeat("(", maxNesting+1))
	assert.ErrorContains(t, err, "nests deeper")
	_, err = Parse(strings.Repeat("a", int(MaxSize)+1))
	assert.ErrorContains(t, err, "128 KiB")
}

func FuzzParse(f *testing.F) {
	f.Add("export A=\"$B\" 'C=1'; if x; then D=`y` env E=1 z <<EOF &\nF=1\nEOF\nfi")
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := Parse(text); err == nil {
			for _, a := range s.Assignments {
				require.True(t, a.Start <= a.End && a.Start < len(text))
			}
		}
	})
}

func TestMayHideFlags(t *testing.T) {
	for line, want := range map[string]bool{
		"serve --mode decode $MORE":                     true,
		"serve --trust-remote-code $EXTRA_ARGS":         true,
		`serve --trust-remote-code "${more[@]}"`:        true,
		`serve --trust-remote-code "$@"`:                true,
		"serve --config p.yaml":                         true,
		"serve --model $MODEL --host $(hostname -i)":    false,
		`serve --model="$MODEL" --port ${{ env.PORT }}`: false,
	} {
		assert.Equal(t, want, MayHideFlags(line), line)
	}
}
