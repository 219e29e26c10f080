package finding

import (
	"fmt"
	"strings"
	"unicode"
)

// Printable makes text from a log, a file or a peer safe for one line of a terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case unicode.IsControl(r), unicode.Is(unicode.Bidi_Control, r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// Some lists names for a message. If there are many, it gives the first few and counts the rest.
func Some(names []string) string { return UpTo(4, names) }

// UpTo lists so many names, and counts the rest.
func UpTo(most int, names []string) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
