package yamldoc

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/textfile"
)

type editing func(e *Editor, root *Node)

func extend(content Value) editing {
	return func(e *Editor, root *Node) { e.Extend(root, "k", content) }
}

func set(text string) editing { return func(e *Editor, root *Node) { e.Set(root.Get("k"), text) } }

func replace(old, text string) editing {
	return func(e *Editor, root *Node) {
		start := strings.Index(root.Get("k").Text(), old)
		e.Rewrite(root.Get("k"), textfile.Splice{Start: start, End: start + len(old), Text: text})
	}
}

func remove(indexes ...int) editing {
	return func(e *Editor, root *Node) {
		for _, i := range indexes {
			e.Remove(root.Get("k").members()[i])
		}
	}
}

func edited(text string, edit editing) (string, error) {
	file, err := Parse("f", text)
	if err != nil {
		return "", err
	}
	e := file.Edit()
	edit(e, file.Documents[0])
	if file, err = e.Apply(); err != nil {
		return "", err
	}
	return file.Text(), nil
}

func TestEdits(t *testing.T) {
	item, entry := List(String("A=1,2")), Map().With("A", Quoted("1"))
	for _, c := range []struct {
		before string
		edit   editing
		after  string
	}{
		{"k:\n- x # c\n# d\nz: 1", extend(item), "k:\n- x # c\n- A=1,2\n# d\nz: 1"},
		{"k: &a\n    -   x", extend(item), "k: &a\n    -   x\n    - A=1,2"},
		{"k:\n  -   b: 1\n", extend(List(entry.With("B", String("y")))), "k:\n  -   b: 1\n  -   A: \"1\"\n      B: \"y\"\n"},
		{"k: [é, x,] # c\n", extend(item), "k: [é, x, \"A=1,2\",] # c\n"},
		{"k: [] # c\nz:\n- 1\n", extend(item), "k: # c\n- A=1,2\nz:\n- 1\n"},
		{"k: ~\n", extend(entry), "k:\n  A: \"1\"\n"},
		{"k:\nz:\n    y:\n", extend(entry), "k:\n    A: \"1\"\nz:\n    y:\n"},
		{"{z: 1}\n", extend(entry), "{z: 1, k: {A: \"1\"}}\n"},
		{"a: 1\n# c\nz: |+\n  x\n\n", extend(entry), "a: 1\nk:\n  A: \"1\"\n# c\nz: |+\n  x\n\n"},
		{"z: \"\u2028\"\ny: b\n  c\n", extend(entry), "z: \"\u2028\"\ny: b\n  c\nk:\n  A: \"1\"\n"},
		{"k: 1m # c\n", set("256k"), "k: 256k # c\n"},
		{"k: 1m\n", set("n"), "k: \"n\"\n"},
		{"k: 16\n", set("010"), "k: \"010\"\n"},
		{"k: !!str 'a''b'\n", set("it's"), "k: !!str 'it''s'\n"},
		{"k: # c\n", set("x"), "k: \"x\" # c\n"},
		{"k: \"\"\n", set("x"), "k: \"x\"\n"},
		{"k: \"\\u00e9\\n A=1\n  b\"\n", replace("1", `"2"`), "k: \"\\u00e9\\n A=\\\"2\\\"\n  b\"\n"},
		{"k: >\n  a\n  A=1\n\n  b\n", replace("1", "2"), "k: >\n  a\n  A=2\n\n  b\n"},
		{"k: |2\n    a\n  b\n    c\n", replace("b\n", ""), "k: |2\n    a\n    c\n"},
		{"k: | # c\n  a\n\n  b", replace("b", "x\ny"), "k: | # c\n  a\n\n  x\n  y"},
		{"k: 'a b'\n", replace("b", "b\n\nc"), "k: 'a b\n\n\n  c'\n"},
		{"k: a b\n", replace("b", "b\nc"), "k: |-\n  a b\n  c\n"},
		{"z: 1\nk:\n  - a\n  - b # c\n  - d\n  - e", remove(1, 2, 3), "z: 1\nk:\n  - a\n  # c"},
		{"z: 1\nk:\n  a: 1\n  b: 2\ny: 1\n", remove(0, 1), "z: 1\ny: 1\n"},
		{"k:\n  - a\n", remove(0), "k: []\n"},
		{"k: [a, b, c, d]\n", remove(0, 2, 3), "k: [b]\n"},
	} {
		for _, lineBreak := range []string{"\n", "\r\n"} {
			after, err := edited(strings.ReplaceAll(c.before, "\n", lineBreak), c.edit)
			if assert.NoError(t, err, c.before) {
				assert.Equal(t, strings.ReplaceAll(c.after, "\n", lineBreak), after)
			}
		}
	}
}

func TestSharedValuesAreRefused(t *testing.T) {
	for _, text := range []string{"k: &a [x]\nz: *a\n", "z: &a [x]\nk: *a\n", "z: &a {k: [x]}\n<<: *a\n"} {
		_, err := edited(text, extend(List(String("y"))))
		assert.ErrorIs(t, err, ErrShared, text)
	}
}

func TestTheProofCatchesAWrongSplice(t *testing.T) {
	_, err := edited("k: a\nz: b\n", func(e *Editor, root *Node) {
		e.Set(root.Get("k"), "c")
		e.splice(8, 9, "x")
	})
	assert.ErrorIs(t, err, ErrUnproven)
}

// FuzzEdit tries each kind of edit on some node. Each is refused or gives the asked-for text, and none panics.
func FuzzEdit(f *testing.F) {
	f.Add("a: &x\n- b: |+\n    c\n\n  d: [e, {f: 'g'}]\r\n- \"h\\n\"\ni: *x\nj: >-\n k\n", uint8(3), "new")
	f.Add("? a\n: !t b\nc:\n-\n- [d: e]\n", uint8(5), "x: y")
	f.Fuzz(func(t *testing.T, text string, pick uint8, value string) {
		file, err := Parse("f", text)
		if err != nil || len(file.Documents) == 0 {
			return
		}
		nodes := []*Node{file.Documents[0]}
		for i := 0; i < len(nodes); i++ {
			nodes = append(nodes, nodes[i].members()...)
		}
		n := nodes[int(pick)%len(nodes)].target()
		if n.parent != nil {
			e := file.Edit()
			e.Remove(n)
			_, _ = e.Apply()
		}
		e := file.Edit()
		switch {
		case n.IsScalar():
			e.Set(n, value)
		case n.IsMap():
			e.Extend(n, "k", List(String(value)))
		case len(n.children) > 0:
			e.InsertBefore(n, 0, String(value))
		default:
			return
		}
		if after, err := e.Apply(); err == nil {
			parsed, err := Parse("f", after.Text())
			require.NoError(t, err)
			require.True(t, holdsText(parsed.Documents[0], value), after.Text())
		}
	})
}

func holdsText(n *Node, text string) bool {
	for _, child := range n.children {
		if holdsText(child, text) {
			return true
		}
	}
	return n.IsScalar() && n.text == text
}
