// Package deploy puts env where users deploy: it renders env blocks, finds the workers in deployment files,
// and edits those files.
package deploy

import (
	"regexp"
	"strings"

	"github.com/kvtune/kvtune/ucxenv"
)

// bareWord is text that no shell, env file or YAML list item gives a meaning to.
var bareWord = regexp.MustCompile(`^[\w@%+,./^-]+(?:[:=][\w@%+,./^-]+)*$`)

// Quote makes value one word of a POSIX shell, with nothing in it expanded.
func Quote(value string) string {
	if bareWord.MatchString(value) {
		return value
	}
	return "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
}

// ShellExports is one export line for each variable, in order of name. Each line ends with a newline.
func ShellExports(env ucxenv.Set) string {
	var out strings.Builder
	for _, name := range env.Names() {
		out.WriteString("export " + name + "=" + Quote(env[name]) + "\n")
	}
	return out.String()
}
