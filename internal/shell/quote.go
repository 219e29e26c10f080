package shell

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

var bareWord = regexp.MustCompile(`^[\w@%+,./^-]+(?:[:=][\w@%+,./^-]+)*$`)

// Quote makes value one word of a POSIX shell, with nothing in it expanded.
// What it leaves bare has no meaning to an env file or a YAML list item either.
func Quote(value string) string {
	if bareWord.MatchString(value) {
		return value
	}
	return "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
}

// Join makes a command line of words.
func Join(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Quote(word)
	}
	return strings.Join(quoted, " ")
}

// Requote writes value in the quotes of the word that it replaces, where those are enough.
func Requote(old, value string) string {
	if old != "" && (old[0] == '"' || old[0] == '\'') && bareWord.MatchString(value) {
		return old[:1] + value + old[:1]
	}
	return Quote(value)
}

// Assignments is a NAME=value word for each variable, in order of name.
func Assignments(env map[string]string) []string {
	words := slices.Sorted(maps.Keys(env))
	for i, name := range words {
		words[i] = Quote(name) + "=" + Quote(env[name])
	}
	return words
}

// ExportLines is an export statement for each variable, in order of name.
func ExportLines(env map[string]string) []string {
	lines := Assignments(env)
	for i := range lines {
		lines[i] = "export " + lines[i]
	}
	return lines
}

// Exports is ExportLines as one text, in which each line ends with a newline.
func Exports(env map[string]string) string { return strings.Join(append(ExportLines(env), ""), "\n") }
