package settings

import (
	"regexp"
	"strings"

	"github.com/kvtune/kvtune/internal/deploy/script"
	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/redact"
)

var (
	// The quotes may enclose the value, or the name and the value.
	inlineVariable = regexp.MustCompile(`(?:^|[\s(;]|--env=)(?:"([A-Z]\w*)=([^"]*)"|'([A-Z]\w*)=([^']*)'|([A-Z]\w*)=(?:"([^"]*)"|'([^']*)'|([^\s;&)]*)))`)
	// An image may start the engine itself, so that no launcher is named.
	imageCommand = regexp.MustCompile(`(?m)^[ \t]*(?:exec |sudo )?(?:docker|podman) run\b`)
	inertLine    = regexp.MustCompile(`^\s*(?:#|echo\s|printf\s)`)
	sourcedFile  = regexp.MustCompile(`(?m)^(?:[^#\n]*(?:;|&&|\|\||\bthen)|)[ \t]*(?:source|\.)[ \t]+([^\s;&]+)|^[^#\n]*--env-file[ =](\S+)`)
)

// scanInlineVariables adds the variables that a script sets in mid-line, as after env, && or docker's -e.
// It reports whether there were any.
func (s *Sheet) scanInlineVariables(text string, r *redact.Redactor) bool {
	assignments, _ := envfile.Scan(s.Source, text) // a script that is no env file has none
	lastLine := map[string]int{}
	for _, assignment := range assignments {
		lastLine[assignment.Name] = assignment.Line
	}
	var entries []envfile.Entry
	number, found := 0, false
	for line := range strings.Lines(text) {
		if number++; inertLine.MatchString(line) {
			continue
		}
		line, _, _ = strings.Cut(line, " #")
		for _, match := range inlineVariable.FindAllStringSubmatch(line, -1) {
			name, value := match[1]+match[3]+match[5], match[2]+match[4]+match[6]+match[7]+match[8]
			if number > lastLine[name] {
				entries = append(entries, envfile.Entry{Name: name, Value: value, Line: number})
				found = found || relevant.MatchString(name)
			}
		}
	}
	s.SetEntries(entries, r)
	return found
}

// sourcesAnotherFile reports whether a script takes variables from a file that is not at hand.
func sourcesAnotherFile(text string) bool {
	for _, match := range sourcedFile.FindAllStringSubmatch(text, -1) {
		if script.MaySetTransferEnv(match[1] + match[2]) {
			return true
		}
	}
	return false
}
