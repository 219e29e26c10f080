package shell

import (
	"strings"

	"mvdan.cc/sh/v3/expand"
)

// FirstWord reads one word as a shell would, but expands nothing. Unlike Parse, it takes text that is no script as a whole.
func FirstWord(text string) (value string, length int, closed bool) {
	var out strings.Builder
	nesting := 0 // inside $( ) or ${ }, which hold spaces
	for length < len(text) {
		rest := text[length:]
		switch c := rest[0]; {
		case c == '\r' || c == '\n' || (nesting == 0 && strings.IndexByte(" \t;&", c) >= 0):
			return out.String(), length, true
		case c == '\'' || c == '"' || strings.HasPrefix(rest, "$'"):
			part, size := Quotation(rest)
			if size == 0 {
				return "", 0, false
			}
			out.WriteString(part)
			length += size
		case c == '\\' && len(rest) > 1:
			if rest[1] == '\n' || rest[1] == '\r' {
				return out.String(), length, true
			}
			out.WriteByte(rest[1])
			length += 2
		default:
			if (c == '(' || c == '{') && length > 0 && text[length-1] == '$' {
				nesting++
			} else if (c == ')' || c == '}') && nesting > 0 {
				nesting--
			}
			out.WriteByte(c)
			length++
		}
	}
	return out.String(), length, true
}

// Quotation reads the quotation that text starts with. Its size is 0 if it never ends.
func Quotation(text string) (value string, size int) {
	open := strings.IndexAny(text, `'"`)
	for i := open + 1; i < len(text); i++ {
		switch {
		case text[i] == '\\' && text[0] != '\'':
			i++
		case text[i] != text[open]:
		case text[0] == '"':
			return quotedEscape.Replace(text[1:i]), i + 1
		case text[0] == '$':
			value, _, _ = expand.Format(nil, text[2:i], nil) // without arguments it only resolves escapes, and cannot fail
			return value, i + 1
		default:
			return text[1:i], i + 1
		}
	}
	return "", 0
}

// Split gives the words of a command line that no shell runs, as Compose splits one.
func Split(line string) []string {
	// A made-up first word keeps the parser from taking env A=1 for an assignment.
	parsed, err := Parse(": " + strings.NewReplacer("\\\n", " ", "\n", " ").Replace(line))
	if err != nil || len(parsed.Calls) != 1 {
		return strings.Fields(line)
	}
	return parsed.Calls[0].Words[1:]
}
