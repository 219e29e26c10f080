package deploy

import (
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A Container is a model server in a pod that exists.
type Container struct {
	Name     string
	Role     unit.Role // "" where nothing shows it
	Declared bool      // a label gives the role
	Command  []string  // with the variables that the pod defines filled in
	Worker   worker.Worker
}

// InPod reads the JSON of a pod as it would a manifest, and teaches r its secrets. The workers that it gives have source
// as their Source, and no line numbers.
func InPod(source, pod string, r *redact.Redactor) (containers []Container, routers []worker.Worker, err error) {
	document, err := yamldoc.Parse(source, pod)
	if err != nil {
		return nil, nil, err
	}
	f, err := read(source, revision{text: pod, yaml: document}, &File{known: descriptions{}})
	if err != nil {
		return nil, nil, err
	}
	describe := func(s *Server) worker.Worker {
		w := s.Worker(r)
		w.Name, w.Line = "", 0
		dropLines(w.Variables)
		dropLines(w.Options)
		return w
	}
	for _, s := range f.Routers {
		routers = append(routers, describe(s))
	}
	for _, s := range f.Servers {
		if s.manifest == nil {
			continue
		}
		containers = append(containers, Container{
			Name: s.manifest.node.Get("name").Text(), Role: s.Role, Declared: s.manifest.role != "", Command: worker.Texts(s.words), Worker: describe(s),
		})
	}
	return containers, routers, nil
}

func dropLines[Name comparable](settings map[Name]worker.Setting) {
	for name, s := range settings {
		s.Line = 0
		settings[name] = s
	}
}
