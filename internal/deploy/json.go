package deploy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/textfile"
)

// A jsonObject locates the members of a JSON object in the text of a script or a value. There its quotes may be escaped
// and it may hold variables, so it is edited by splices and never encoded again.
type jsonObject struct {
	text    string // from the opening brace to the closing one
	quote   string // how a double quote is written there
	members []jsonMember
}

type jsonMember struct {
	key        string
	shell.Span // of the value
}

const expansion = `\$+(?:\{[^{}]*\}+?|\([^()]*\)|\w+)`

var (
	firstQuote = regexp.MustCompile(`^\{(?:\s|\\\r?\n)*(\\*")`)
	// Quotes, a variable with the quotes that a shell needs around it, and a line continuation.
	notPlainJSON = regexp.MustCompile(`\\\r?\n|\\*"|'"?` + expansion + `"?'|` + expansion)
)

// maxJSON is far above any connector's config, and bounds the work on text that only looks like one.
const maxJSON = 16 * 1024

// parseJSON reads the object that text starts with. It is nil if there is none.
func parseJSON(text string) *jsonObject {
	if !strings.HasPrefix(text, "{") {
		return nil
	}
	text, o := text[:min(len(text), maxJSON)], &jsonObject{quote: `"`}
	if match := firstQuote.FindStringSubmatch(text); match != nil {
		o.quote = match[1]
	}
	// The plain text has the same length, so that its offsets hold for the real one.
	open, padding := false, strings.Repeat(" ", len(o.quote)-1)
	plain := notPlainJSON.ReplaceAllStringFunc(text, func(written string) string {
		switch {
		case written == o.quote:
			if open = !open; open {
				return padding + `"`
			}
			return `"` + padding
		case strings.Contains(written, "$"):
			return strings.Repeat("1", len(written))
		}
		return strings.Repeat(" ", len(written))
	})
	decoder := json.NewDecoder(strings.NewReader(plain))
	_, err := decoder.Token()
	for err == nil && decoder.More() {
		var value json.RawMessage
		key, keyErr := decoder.Token()
		if err = cmp.Or(keyErr, decoder.Decode(&value)); err == nil {
			at := shell.Span{Start: int(decoder.InputOffset()) - len(value), End: int(decoder.InputOffset())}
			if value[0] == '"' {
				at = shell.Span{Start: at.Start - len(padding), End: at.End + len(padding)}
			}
			o.members = append(o.members, jsonMember{fmt.Sprint(key), at})
		}
	}
	if _, endErr := decoder.Token(); err != nil || endErr != nil {
		return nil
	}
	o.text = text[:decoder.InputOffset()]
	return o
}

// wholeJSON is nil unless text is one object and nothing else.
func wholeJSON(text string) *jsonObject {
	if o := parseJSON(strings.TrimSpace(text)); o != nil && o.text == strings.TrimSpace(text) {
		return o
	}
	return nil
}

// find gives the index of a member, or -1.
func (o *jsonObject) find(key string) int {
	return slices.IndexFunc(o.members, func(m jsonMember) bool { return m.key == key })
}

// value is as it is written, or "".
func (o *jsonObject) value(key string) string {
	if i := o.find(key); i >= 0 {
		return o.text[o.members[i].Start:o.members[i].End]
	}
	return ""
}

// setting gives the splice that sets a member. A new member goes last, with no space, since a space could end a shell word
// or a YAML scalar.
func (o *jsonObject) setting(key, value string) textfile.Splice {
	if i := o.find(key); i >= 0 {
		return textfile.Splice{Start: o.members[i].Start, End: o.members[i].End, Text: value}
	}
	at, member := len("{"), o.quote+key+o.quote+":"+value
	if len(o.members) > 0 {
		at, member = o.members[len(o.members)-1].End, ","+member
	}
	return textfile.Splice{Start: at, End: at, Text: member}
}

// removal takes out a member that is not the only one.
func (o *jsonObject) removal(key string) shell.Span {
	i := o.find(key)
	if i > 0 {
		return shell.Span{Start: o.members[i-1].End, End: o.members[i].End}
	}
	end := o.members[0].End
	return shell.Span{Start: len("{"), End: end + strings.IndexByte(o.text[end:], ',') + 1}
}

// mergeJSON lays ours over the user's value, at every depth, where both are objects. Both write their quotes as quote.
func mergeJSON(theirs, ours, quote string) string {
	wanted := wholeJSON(ours)
	if old := wholeJSON(theirs); old == nil || wanted == nil || len(old.members) == 0 {
		return ours
	}
	theirs = strings.TrimSpace(theirs)
	for _, m := range wanted.members {
		old := parseJSON(theirs)
		if old == nil {
			return theirs // it has grown past the limit, which the verification of the edit will catch
		}
		old.quote = quote
		s := old.setting(m.key, mergeJSON(old.value(m.key), wanted.value(m.key), quote))
		theirs = theirs[:s.Start] + s.Text + theirs[s.End:]
	}
	return theirs
}

// leaves flattens an object into its values that are not objects, without their quotes, by dotted path. It is empty for
// text that is not an object.
func leaves(text string) map[string]string {
	found := map[string]string{}
	o := cmp.Or(wholeJSON(text), &jsonObject{})
	for _, m := range o.members {
		const mostObjects = 16 // each level is parsed anew
		if value := o.text[m.Start:m.End]; !strings.HasPrefix(value, "{") || strings.Count(value, "{") > mostObjects {
			found[m.key] = strings.Trim(value, `\"`)
		} else {
			for path, inner := range leaves(value) {
				found[m.key+"."+path] = inner
			}
		}
	}
	return found
}

// foreignKeys gives the engine's NIXL parameters that kvtune never sets, and that must therefore be the user's.
func foreignKeys(name, value string) map[string]string {
	if name != engine.SGLangBackendParams && name != extraConfig {
		return nil
	}
	keys := leaves(value)
	maps.DeleteFunc(keys, func(path, _ string) bool { return path == "num_threads" || strings.HasSuffix(path, "split_batch_size") })
	return keys
}
