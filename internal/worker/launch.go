package worker

import (
	"fmt"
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
	// EnvDroppedBy is a program such as sudo or docker that starts the server without passing the env on, or "".
	EnvDroppedBy string
	Unread       string   // a file that may set more variables, or ""
	Hints        []string // text around the command that may name its role, the nearest first
}

// The limits on one script. A node has at most a few dozen GPUs.
const maxLaunches, maxNesting = 64, 4

// Launches finds the servers and routers that a script starts. If none is recognised, the last command that runs a program
// is taken for one. placeOf gives the file and line of an offset in the script.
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

func startsAny(words []string) bool {
	isImage := func(word string) bool { server, _ := engine.InImage(word); return server != "" }
	server, router := Starts(words)
	return server || router || (containerRun.MatchString(commandLine(words)) && slices.ContainsFunc(words, isImage))
}

func launchesIn(script *shell.Script, placeOf func(int) Setting, depth int) (launches []Launch) {
	// A command may be built up in a variable.
	commands := map[string]bool{}
	isCommand := func(name string) bool { return commands[name] }
	for _, a := range script.Assignments {
		commands[a.Name] = commands[a.Name] || startsAny([]string{"exec", a.Value}) || slices.ContainsFunc(Refers(a.Value), isCommand)
	}
	// A function that only prints starts nothing, whatever its arguments say.
	acts := map[string]bool{}
	for _, call := range script.Calls {
		acts[call.Function] = acts[call.Function] || commandLine(call.Words) != ""
	}
	for _, call := range script.Calls {
		if doesAct, isFunction := acts[call.Words[0]]; len(launches) > maxLaunches || (isFunction && !doesAct) {
			continue
		}
		if startsAny(call.Words) || slices.ContainsFunc(Refers(commandLine(call.Words)), isCommand) {
			launches = append(launches, launchesOf(script, call, placeOf, depth)...)
		}
	}
	if depth > 0 {
		return launches
	}
	return append(launches, innerLaunches(script, placeOf, len(launches) > 0)...)
}

// innerLaunches finds the P/D servers in here-documents and command substitutions. It skips one that is the script's only
// server and runs on this host: an export does reach that one, so Launches takes the script's last command for it.
func innerLaunches(script *shell.Script, placeOf func(int) Setting, hasOthers bool) (launches []Launch) {
	for _, span := range script.Inner {
		text := script.Text[span.Start:min(span.End, len(script.Text))]
		lead := strings.Fields(script.Text[textfile.LineStart(script.Text, max(span.Start-1, 0)):span.Start])
		dropper := slices.IndexFunc(lead, func(word string) bool { return slices.Contains(envDroppers, word) })
		if len(launches) > maxLaunches || !transferFlag.MatchString(text) || (!hasOthers && dropper < 0) {
			continue
		}
		through := "a here-document or $( )"
		if dropper >= 0 {
			through = lead[dropper]
		}
		if inner, err := shell.Parse(text); err == nil {
			for _, l := range launchesIn(inner, func(offset int) Setting { return placeOf(span.Start + offset) }, 1) {
				l.Call, l.EnvDroppedBy = shell.Call{Span: span, Statement: span}, through
				launches = append(launches, l)
			}
		}
	}
	return launches
}

var (
	flagName = regexp.MustCompile(`(?:^|\s)--?[\w-]+`)
	// Only a message about starting is taken to describe the next command. Any other may be about the one before.
	announcement = regexp.MustCompile(`(?i)^(?:echo|printf|log|info)\w* .*\b(?:start|launch)(?:ing)?\b`)
)

// hintsOf gives the name of a command's function, its words and its log's name, and the comments and announcements just above it.
func hintsOf(text string, call shell.Call) []string {
	end, _ := textfile.LineEnd(text, call.End)
	hints := []string{call.Function, flagName.ReplaceAllString(text[call.Start:end], "")}
	for _, line := range slices.Backward(strings.Split(text[:textfile.LineStart(text, call.Start)], "\n")[:strings.Count(text[:call.Start], "\n")]) {
		switch line = strings.TrimSpace(line); {
		case strings.HasPrefix(line, "export "), strings.HasPrefix(line, "# kvtune "): // lines that kvtune inserts must not change the hints
		case strings.HasPrefix(line, "#"), announcement.MatchString(line):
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
	// Where two branches of one if or case both assign a shell variable, its values from before that statement are
	// ignored.
	unset, branches, renewed := map[string]shell.Reach{}, map[string]shell.Span{}, map[string]int{}
	for _, a := range slices.Backward(script.Assignments) {
		switch reach := a.Reaches(call); {
		case a.Unsets:
			unset[a.Name] = max(unset[a.Name], reach)
		case reach != shell.Never && unset[a.Name] != shell.Always && (a.Exported || a.Start >= renewed[a.Name]):
			if choice := a.Choice(); !slices.Contains(Refers(a.Value), a.Name) {
				if choice.End > 0 && branches[a.Name] == choice {
					renewed[a.Name] = choice.Start
				}
				branches[a.Name] = choice
			}
			d := Definition{Variable: Variable{a.Name, placeOf(a.Start)}, Branch: reach == shell.Maybe || unset[a.Name] == shell.Maybe, Unexported: !a.Exported}
			if d.Value, d.Unknown = a.Value, a.Computed; depth == 0 {
				d.Assignment = a
			}
			outer.Env = append(outer.Env, d)
		}
	}
	slices.Reverse(outer.Env)
	launches := outer.unwrap(script, depth)
	for i := range launches {
		launches[i].Call = call
	}
	return launches
}
