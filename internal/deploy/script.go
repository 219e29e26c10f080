package deploy

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

var scriptName = regexp.MustCompile(`(?i)\.(?:(?:ba)?sh|slurm|sbatch|sub)$`)

// readScript reads a file that is a shell script.
func (f *File) readScript() error {
	c, err := f.readCommands(nil, []*yamldoc.Node{nil}, shellInterpolation)
	if err != nil {
		return err
	}
	f.called = "shell script"
	if strings.Contains(f.text, "\n#SBATCH") {
		f.called = "shell script for sbatch"
	}
	for _, w := range f.addScript(c, Server{Name: filepath.Base(f.Path), aliases: []string{f.Path}, partial: worker.IsBareCommand(c.Script)}) {
		if len(f.Servers) == 0 {
			f.unedited = uneditable{fmt.Errorf("%s:%d: this is a %s that shows no prefill or decode server, and kvtune cannot follow what its %s command starts",
				f.Path, w.Line, f.called, path.Base(w.words[0].Value)), "in the script or the container that starts each server"}
		}
	}
	return nil
}

// readMountedScript reads a script that a ConfigMap holds. Most of its env is that of the container which runs it.
func (f *File) readMountedScript(s *manifestNode, entry yamldoc.Entry) {
	if c, err := f.readCommands(nil, []*yamldoc.Node{entry.Value}, shellInterpolation); err == nil {
		f.addScript(c, Server{Name: entry.Name(), hints: []string{s.member.name}, partial: true})
	}
}

// addScript keeps the servers of a script that stands alone, and gives all that it starts.
func (f *File) addScript(c *commands, base Server) []*Server {
	servers := c.servers(f, base)
	var kept []*Server
	for i, w := range servers {
		if w.Line = w.words[0].Line; len(servers) > 1 {
			// The script's name could suggest the wrong role for one of its servers. Their position is a name that
			// survives an edit.
			w.Name, w.aliases = fmt.Sprintf("server-%d", i+1), nil
		}
		if f.recognise(w, "") {
			kept = append(kept, w)
		}
	}
	hasPrefill := slices.ContainsFunc(kept, func(w *Server) bool { return w.Role == unit.Prefill })
	for _, w := range kept {
		if w.Role == "" && w.isDynamo && hasPrefill {
			w.Role = unit.Decode
		}
		f.keepForRoles(w, w.sends)
	}
	return servers
}

// keepForRoles keeps a server of a script or an env file. One without a role is kept once for each role, if it is plainly
// a P/D worker.
func (f *File) keepForRoles(w *Server, isWorker bool) {
	given := f.givenRoles(w)
	if len(given) < 2 && (w.Role != "" || !isWorker) {
		f.keep(w)
		return
	}
	for _, role := range unit.Roles() {
		both := *w
		both.Role = role
		f.keep(&both)
	}
}

// readSkyPilot reads a task, whose script is in run.
func (f *File) readSkyPilot(root *yamldoc.Node) error {
	c, err := f.readCommands(nil, []*yamldoc.Node{root.Get("run")}, plainInterpolation)
	if err != nil {
		return err
	}
	f.called = "SkyPilot task"
	env := envKey{owner: root, key: "envs", form: valueMap, interpolation: plainInterpolation}
	f.add("", c.servers(f, Server{Name: cmp.Or(root.Get("name").Text(), "run"), Line: root.Get("run").Line(), settings: env.settings(f.Path)})...)
	return nil
}
