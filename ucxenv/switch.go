package ucxenv

import (
	"slices"
	"strings"
)

// IsOn reports whether s sets a yes-or-no option to yes.
func (s Set) IsOn(name string) bool { return s.isOneOf(name, "y", "yes", "on", "1") }

// IsOff reports whether s sets a yes-or-no option to no.
func (s Set) IsOff(name string) bool { return s.isOneOf(name, "n", "no", "off", "0") }

func (s Set) isOneOf(name string, words ...string) bool {
	return slices.Contains(words, strings.ToLower(s[name]))
}
