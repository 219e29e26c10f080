package worker

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/textfile"
)

// A Launch is a command that starts a server or a router, with what it gets from the script around it.
type Launch struct {
	Call  shell.Call // in the outermost script; zero without one
	Words []Setting  // the server's own command line, not yet filled in
	Env   []Definition
	// Barrier is a program on the way to the server that does not pass the env on, or "".
	Barrier string
	Unread  string   // a file that may set more variables, or ""
	Hints   []string // text around the command that may name its role, the nearest first
}

// The limits on one script. A node has at most a few dozen GPUs.
const maxLaunches, maxNesting = 64, 4

// Launches finds the servers and routers that a script starts. If it shows none, the last command that starts anything stands for them.
// PlaceOf gives the file and line of an offset.
func Launches(script *shell.Script, placeOf func(offset int) Setting) ([]Launch, error) {
	launches := launchesIn(script, placeOf, 0)
	if len(launches) > maxLaunches {
		return launches[:maxLaunches], fmt.Errorf("the script starts more than the limit of %d servers", maxLaunches)
	}
	for _, call := range slices.Backward(script.Calls) {
		if len(launches) == 0 && (commandLine(call.Words) != "" || call.Span == script.Calls[0].Span) {
			launches = launchesOf(script, call, placeOf, 0)
		}
	}
	return launches, nil
}

func starts(words []string) bool {
	isImage := func(word string) bool { server, _ := engine.InImage(word); return server != "" }
	return IsServer(words) || IsRouter(words) || (containerRun.MatchString(commandLine(words)) && slices.ContainsFunc(words, isImage))
}

func launchesIn(script *shell.Script, placeOf func(int) Setting, depth int) (launches []Launch) {
	// A command may be built up in a variable.
	commands := map[string]bool{}
	isCommand := func(name string) bool { return commands[name] }
	for _, a := range script.Assignments {
		commands[a.Name] = commands[a.Name] || starts([]string{"exec", a.Value}) || slices.ContainsFunc(Refers(a.Value), isCommand)
	}
	for _, call := range script.Calls {
		if len(launches) <= maxLaunches && (starts(call.Words) || slices.ContainsFunc(Refers(commandLine(call.Words)), isCommand)) {
			launches = append(launches, launchesOf(script, call, placeOf, depth)...)
		}
	}
	return launches
}

var flagName = regexp.MustCompile(`(?:^|\s)--?[\w-]+`)

// hintsOf gives the name of a command's function, its words and its log's name, and the comments and echoes just above it.
func hintsOf(text string, call shell.Call) []string {
	end, _ := textfile.LineEnd(text, call.End)
	hints := []string{call.Function, flagName.ReplaceAllString(text[call.Start:end], "")}
	for _, line := range slices.Backward(strings.Split(text[:textfile.LineStart(text, call.Start)], "\n")[:strings.Count(text[:call.Start], "\n")]) {
		switch line = strings.TrimSpace(line); {
		case strings.HasPrefix(line, "export "), strings.HasPrefix(line, "# kvtune "): // what kvtune adds must not change the answer
		case strings.HasPrefix(line, "#"), strings.HasPrefix(line, "echo "):
			hints = append(hints, line)
		default:
			return hints
		}
	}
	return hints
}

func launchesOf(script *shell.Script, call shell.Call, placeOf func(int) Setting, depth int) []Launch {
	outer := Launch{Unread: script.UnreadBefore(call), Hints: hintsOf(script.Text, call)}
	for i, word := range call.Words {
		outer.Words = append(outer.Words, WordsAt(placeOf(call.Starts[i]), []string{word})...)
	}
	unset := map[string]shell.Reach{}
	for _, a := range slices.Backward(script.Assignments) {
		switch reach := a.Reaches(call); {
		case a.Unsets:
			unset[a.Name] = max(unset[a.Name], reach)
		case reach != shell.Never && unset[a.Name] != shell.Always:
			d := Definition{Variable: Variable{a.Name, placeOf(a.Start)}, Branch: reach == shell.Maybe || unset[a.Name] == shell.Maybe, Unexported: !a.Exported}
			if d.Value, d.Unknown = a.Value, a.Computed; depth == 0 {
				d.Assignment = a
			}
			outer.Env = append(outer.Env, d)
		}
	}
	slices.Reverse(outer.Env)
	launches := outer.unwrap(depth)
	for i := range launches {
		launches[i].Call = call
	}
	return launches
}

// LaunchesOf gives what a command line starts: the server that it names, or those of a script among its words.
func LaunchesOf(words []Setting) []Launch { return Launch{Words: words}.unwrap(0) }

var (
	containerRun = regexp.MustCompile(`\b(?:docker|podman|nerdctl) run\b`)
	barrier      = regexp.MustCompile(`^(?:docker|podman|nerdctl|kubectl|sudo|su|ssh|pdsh|tmux|mpirun|mpiexec|systemd-run|--cleanenv|--export=[^A].*)$`)
	scriptWord   = regexp.MustCompile(`^\s*[^-{\s]\S*\s`)
	// NAME=value after a program such as env or sudo, or as the value of docker's -e.
	inlineVariable = regexp.MustCompile(`(?s)^(?:--env=)?([A-Z]\w*)=(.*)`)
)

// unwrap reads the words ahead of the server's own, and the script that its first one may be.
func (l Launch) unwrap(depth int) []Launch {
	texts := Texts(l.Words)
	ahead := startOf(strings.Join(texts, " "))
	for i, word := range l.Words {
		if ahead -= len(word.Value + " "); ahead < 0 {
			if depth < maxNesting && scriptWord.MatchString(word.Value) {
				if inner, err := shell.Parse(word.Value); err == nil {
					return l.around(launchesIn(inner, func(int) Setting { return word }, depth+1))
				}
			}
			break
		}
		switch variable := inlineVariable.FindStringSubmatch(word.Value); {
		case variable != nil:
			word.Value, word.Unknown = variable[2], computed.MatchString(variable[2])
			l.Env = append(l.Env, Definition{Variable: Variable{variable[1], word}})
		case i == 0 && word.Value == "-i":
			l.stopAt("env -i")
		case barrier.MatchString(path.Base(word.Value)):
			l.stopAt(path.Base(word.Value))
		case i > 0 && (texts[i-1] == "-e" || texts[i-1] == "-x"): // the name alone passes it through
			for j := range l.Env {
				l.Env[j].Outside = l.Env[j].Outside && l.Env[j].Name != word.Value
			}
		case i > 0 && texts[i-1] == "--env-file":
			l.Unread = word.Value
		}
	}
	return []Launch{l}
}

// stopAt takes the env so far to end at a program.
func (l *Launch) stopAt(program string) {
	l.Barrier, l.Env = cmp.Or(l.Barrier, program), slices.Clone(l.Env)
	for i := range l.Env {
		l.Env[i].Outside = true
	}
}

// around gives the launches of an inner script what they get from l.
func (l Launch) around(launches []Launch) []Launch {
	if len(launches) == 0 {
		return []Launch{l}
	}
	for i, inner := range launches {
		outer := l
		if inner.Barrier != "" {
			outer.stopAt(inner.Barrier)
		}
		launches[i] = Launch{
			Words: inner.Words, Env: slices.Concat(outer.Env, inner.Env), Barrier: outer.Barrier,
			Unread: cmp.Or(inner.Unread, l.Unread), Hints: slices.Concat(inner.Hints, l.Hints),
		}
	}
	return launches
}
