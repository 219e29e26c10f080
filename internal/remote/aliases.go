package remote

import (
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
)

// Aliases lists the hosts that the config in a user's .ssh folder names, with those of the files that it includes.
func Aliases(sshDir string) []string {
	var aliases []string
	files := []string{filepath.Join(sshDir, "config")}
	for i := 0; i < len(files); i++ {
		text, _ := textfile.Read(files[i], unit.MiB) // what cannot be read offers no names
		for line := range strings.Lines(text) {
			line, _, _ = strings.Cut(line, "#")
			words := strings.FieldsFunc(line, func(r rune) bool { return unicode.IsSpace(r) || r == '=' || r == '"' })
			for _, word := range words[min(1, len(words)):] {
				switch strings.ToLower(words[0]) {
				case "host":
					if !strings.ContainsAny(word, "*?!") {
						aliases = append(aliases, word)
					}
				case "include":
					files = append(files, slices.DeleteFunc(included(sshDir, word), func(file string) bool { return slices.Contains(files, file) })...)
				}
			}
		}
	}
	slices.Sort(aliases)
	return slices.Compact(aliases)
}

func included(sshDir, pattern string) []string {
	if rest, inHome := strings.CutPrefix(pattern, "~/"); inHome {
		pattern = filepath.Join(filepath.Dir(sshDir), rest)
	} else if !filepath.IsAbs(pattern) {
		pattern = filepath.Join(sshDir, pattern)
	}
	files, _ := filepath.Glob(pattern)
	return files
}
