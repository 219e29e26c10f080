package deploy

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A Server is where a file defines one worker or router: a dstack group, a container, a Compose service,
// a command in a script, or an env file.
type Server struct {
	Name  string
	File  string
	Line  int
	Role  unit.Role // "" where nothing shows it
	Image string

	words    []worker.Setting // its command line, with the variables that the file defines filled in
	fields   []worker.Setting // options that its file gives as keys, as flags
	imageAt  worker.Setting   // the place of an overlay's rule for its image, if any
	isDynamo bool
	serves   bool        // its command starts a model server
	partial  bool        // its file is a command line alone, which shows no env
	engine   engine.Name // "" where the file does not show it
	backend  engine.Backend
	sends    bool                // it is set up to move KV
	aliases  []string            // other names that --prefill and --decode accept
	hints    []string            // text around it that may name its role
	settings []*setting          // every definition of a variable that may reach it, the lowest precedence first
	locals   []worker.Definition // those that only fill in its command line
	hidden   []worker.Variable   // names that its command sets in a way that cannot be edited
	insertAt insertionPoint      // where its own new variables go
	common   *commonEnv          // the env that it shares with its file's other workers, if any
	refusal  error               // why no edit can be trusted to reach it
	unread   string              // a source of env that the file only refers to
	kind     string              // of the Kubernetes object that holds it, or ""
	identity string              // the same for a Kubernetes container and for the patches to it
	patch    bool
	runsOnce bool   // a task or a Job, which never meets an older version of itself
	label    string // its name in the ledger
	called   string // what messages call its kind of file

	namespace  string        // that an overlay gives it, in place of its own
	manifest   *manifestNode // nil in a file that says nothing of machines
	owned      *owned
	excerpts   []excerpt   // its command line as it is written
	connectors []connector // those among its fields
	connector  connector   // nil unless it has just one that can be edited
}

// owned is the YAML nodes that define some servers and nothing else, as reached by one path through any aliases.
type owned []*yamldoc.Node

// A setting is one definition of a variable.
type setting struct {
	worker.Definition
	place         place // nil where it cannot be edited
	common        bool  // it belongs to a commonEnv
	passedThrough bool  // it has no value here, and takes that of whoever deploys the file
	keyLine       int   // the line above which a comment about it can stand
}

func variable(name, value, file string, line int, unknown bool) worker.Variable {
	return worker.Variable{Name: name, Setting: worker.Setting{Value: value, File: file, Line: line, Unknown: unknown}}
}

// A commonEnv reaches all the workers of a dstack run or a Dynamo graph, and its router too.
type commonEnv struct {
	settings []*setting
	insertAt insertionPoint // nil where new variables go to each worker instead
	key      envKey         // where it is written, in a manifest
	sole     bool           // one script gets it, so it is that script's own
	label    string         // its name in the ledger
	caveat   string         // what to say if it changes
}

func newCommonEnv(settings []*setting, target insertionPoint) *commonEnv {
	for _, s := range settings {
		s.common = true
	}
	return &commonEnv{settings: settings, insertAt: target}
}

// all is every definition that may reach w, the lowest precedence first.
func (w *Server) all() []*setting {
	if w.common == nil {
		return w.settings
	}
	return slices.Concat(w.common.settings, w.settings)
}

// Env is the variables in force when the server starts.
func (w *Server) Env() worker.Env { return inForce(w.all()) }

func inForce(settings []*setting) worker.Env {
	env := make(worker.Env, len(settings))
	for _, s := range settings {
		env.Define(s.Definition)
	}
	return env
}

var imageHardware = regexp.MustCompile(`[-_](cpu|xpu|tpu|hpu|gaudi)\b`)

// Worker describes the server, and teaches r its secrets.
func (w *Server) Worker(r *redact.Redactor) worker.Worker { return w.describe(w.Env().List(), r) }

func (w *Server) describe(env []worker.Variable, r worker.Redactor) worker.Worker {
	described := worker.Worker{Source: finding.Printable(w.File), Line: w.Line, Origin: worker.File, Complete: w.unread == "" && !w.partial}
	described.SetEnv(env, r)
	described.ReadCommand(slices.Concat(w.fields, []worker.Setting{{Value: strings.ReplaceAll(w.Image, "$", "")}}, w.words), r)
	server, release := engine.InImage(w.Image)
	if described.Name, described.Engine = r.Text(w.Name), cmp.Or(described.Engine, server); release != "" {
		described.SetOption(engine.ImageRelease, worker.Setting{Value: release, File: finding.Printable(w.imageAt.File), Line: cmp.Or(w.imageAt.Line, w.Line)})
	}
	if hardware := imageHardware.FindStringSubmatch(w.Image); hardware != nil && !described.Has(engine.Accelerator) {
		described.SetOption(engine.Accelerator, worker.Setting{Value: hardware[1], Line: w.Line})
	}
	return described
}

// Roles are the server's role, or both if it moves KV and nothing shows which way.
func (w *Server) Roles() []unit.Role {
	switch {
	case w.Role != "":
		return []unit.Role{w.Role}
	case w.sends:
		return []unit.Role{unit.Prefill, unit.Decode}
	}
	return nil
}

func (w *Server) String() string { return fmt.Sprintf("%s:%d: %s", w.File, w.Line, w.title()) }

// title is the name as a sentence can use it: a dstack group without a name goes by its index.
func (w *Server) title() string {
	if _, err := strconv.Atoi(w.Name); err == nil {
		return "group " + w.Name
	} else if w.called != "" {
		return w.Name + " (" + w.called + ")"
	}
	return w.Name
}
