package worker

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/shell"
)

// LaunchesOf gives what a command line starts: the server that it names, or those of a script among its words.
func LaunchesOf(words []Setting) []Launch { return Launch{Words: words}.unwrap(&shell.Script{}, 0) }

var (
	containerRun = regexp.MustCompile(`\b(?:docker|podman|nerdctl) run\b`)
	scriptWord   = regexp.MustCompile(`^\s*[^-{\s]\S*\s`)
	// NAME=value after a program such as env or sudo, or as the value of docker's -e.
	inlineVariable = regexp.MustCompile(`(?s)^(?:--env=)?([A-Z]\w*)=(.*)`)
	wholeReference = regexp.MustCompile(`^\$(?:\w+|\{[^{}]*\})(?:\s*&)?$`)
	sbatchExport   = regexp.MustCompile(`(?m)^#SBATCH.*--export[= ]([^A\s]\S*)`)
)

// The programs that start a command with an env other than their own.
var envDroppers = strings.Fields("docker podman nerdctl kubectl sudo su ssh pdsh tmux mpirun mpiexec systemd-run")

// envDropperAt names the program or flag at word i that keeps the env from reaching the server, or is "".
func envDropperAt(words []string, i int, script *shell.Script) string {
	word, program := words[i], path.Base(words[i])
	follows := func(programs ...string) bool {
		return slices.ContainsFunc(words[:i], func(earlier string) bool { return slices.Contains(programs, path.Base(earlier)) })
	}
	switch exported, isExport := exportList(words, i); {
	case slices.Contains(envDroppers, program):
		return program
	case isExport && !slices.Contains(exported, "ALL"):
		return "srun --export"
	case program == "srun" && sbatchExport.MatchString(script.Text) && !strings.Contains(strings.Join(words, " "), "--export"):
		return "srun under #SBATCH --export"
	case slices.Contains([]string{"-i", "-", "--ignore-environment"}, word) && (i == 0 || follows("env")), word == "-c" && i == 0:
		return "env -i"
	case slices.Contains([]string{"-e", "-C", "--cleanenv", "--containall"}, word) && follows("apptainer", "singularity"):
		return "apptainer " + word
	}
	for _, call := range script.Calls {
		for _, inner := range call.Words {
			if call.Function == word && slices.Contains(envDroppers, path.Base(inner)) {
				return path.Base(inner)
			}
		}
	}
	return ""
}

// exportList gives the items of srun's --export, if word i is that flag.
func exportList(words []string, i int) (items []string, isExport bool) {
	list, isExport := strings.CutPrefix(words[i], "--export=")
	if words[i] == "--export" && i+1 < len(words) {
		list, isExport = words[i+1], true
	}
	return strings.Split(list, ","), isExport
}

// unwrap reads the wrappers ahead of the server's own command, such as env, sudo or docker run. If the command is itself a
// script, as with sh -c, it gives the launches in that script.
func (l Launch) unwrap(script *shell.Script, depth int) []Launch {
	// A variable may hold several of those words.
	var words []Setting
	for i, word := range FillIn(l.Words, l.Env) {
		if !wholeReference.MatchString(l.Words[i].Value) || !strings.ContainsAny(word.Value, " \n") {
			words = append(words, word)
		} else {
			words = append(words, WordsAt(word, shell.Split(word.Value))...)
		}
	}
	texts := Texts(words)
	ahead := startOf(strings.Join(texts, " "))
	for i, word := range words[:min(len(words), maxAhead)] {
		if ahead -= len(word.Value + " "); ahead < 0 {
			break
		}
		if program := envDropperAt(texts, i, script); program != "" {
			l.stopAt(program)
		}
		l.readWrapper(texts, i, word)
	}
	ahead = startOf(strings.Join(Texts(l.Words), " "))
	for _, word := range l.Words {
		if ahead -= len(word.Value + " "); ahead >= 0 {
			continue
		}
		if depth < maxNesting && scriptWord.MatchString(word.Value) {
			if inner, err := shell.Parse(word.Value); err == nil {
				return l.around(launchesIn(inner, func(int) Setting { return word }, depth+1))
			}
		}
		break
	}
	return []Launch{l}
}

// maxAhead is far more words than any wrapper takes.
const maxAhead = 500

// readWrapper takes from word i what it sets for the server.
func (l *Launch) readWrapper(words []string, i int, at Setting) {
	items, isExport := exportList(words, i)
	previous := words[max(i-1, 0)]
	if !isExport {
		items = words[i : i+1]
	}
	for _, item := range items {
		switch variable := inlineVariable.FindStringSubmatch(item); {
		case variable != nil:
			at.Value, at.Unknown = variable[2], at.Unknown || computed.MatchString(variable[2])
			l.Env = append(l.Env, Definition{Variable: Variable{variable[1], at}})
		case isExport, previous == "-e", previous == "-x": // the name alone passes it through
			for j := range l.Env {
				l.Env[j].Outside = l.Env[j].Outside && l.Env[j].Name != item
			}
		case previous == "--env-file", i == 0 && wholeReference.MatchString(item) && IsServer(words[1:]) && words[1] != "-m":
			l.Unread = item
		}
	}
}

// stopAt records that the variables defined so far do not get past a program.
func (l *Launch) stopAt(program string) {
	l.EnvDroppedBy, l.Env = cmp.Or(l.EnvDroppedBy, program), slices.Clone(l.Env)
	for i := range l.Env {
		l.Env[i].Outside = true
	}
}

// around adds l's env and hints to the launches of a script that l runs.
func (l Launch) around(launches []Launch) []Launch {
	if len(launches) == 0 {
		return []Launch{l}
	}
	for i, inner := range launches {
		outer := l
		if inner.EnvDroppedBy != "" {
			outer.stopAt(inner.EnvDroppedBy)
		}
		launches[i] = Launch{
			Words: inner.Words, Env: slices.Concat(outer.Env, inner.Env), EnvDroppedBy: outer.EnvDroppedBy,
			Unread: cmp.Or(inner.Unread, l.Unread), Hints: slices.Concat(inner.Hints, l.Hints),
		}
	}
	return launches
}
