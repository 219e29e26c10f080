package deploy

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/yamldoc"
)

// readKustomization reads what a kustomization refers to, and the patches that are written inside it.
func (f *File) readKustomization(root *yamldoc.Node) error {
	f.namespace = root.Get("namespace").Text()
	f.images, f.advice = root.Get("images").Items(), "kvtune reads only local bases; edit the base's own files, or write patches with `kvtune env --format kustomize`"
	for _, patch := range slices.Concat(root.Get("patches").Items(), root.Get("patchesJson6902").Items(), root.Get("patchesStrategicMerge").Items()) {
		text := cmp.Or(patch.Get("patch"), patch.Get("path"), patch)
		if yamlName.MatchString(text.Text()) && !strings.Contains(text.Text(), "\n") {
			f.bases = append(f.bases, text.Text())
			continue
		} else if !text.IsScalar() {
			continue
		}
		embedded, err := text.Embedded()
		if err != nil {
			return err
		}
		for _, document := range embedded.Documents {
			f.readJSONPatch(document)
			f.readObject(document, cmp.Or(patch.Get("target", "name").Text(), document.Get("metadata", "name").Text()))
		}
	}
	f.bases = slices.Concat(root.Get("resources").Texts(), root.Get("bases").Texts(), root.Get("components").Texts(), f.bases)
	return nil
}

func (f *File) readJSONPatch(operations *yamldoc.Node) {
	for _, operation := range operations.Items() {
		f.noteJSONPatch(operation.Get("value"))
	}
}

// noteJSONPatch records the env entries in the value of a JSON patch operation.
func (f *File) noteJSONPatch(value *yamldoc.Node) {
	if name := value.Get("name"); name != nil && cmp.Or(value.Get("value"), value.Get("valueFrom")) != nil {
		f.hidden = append(f.hidden, variable(name.Text(), "a JSON patch sets", f.Path, name.Line(), true))
	}
	for _, inner := range append(value.Items(), value.Get("env").Items()...) {
		f.noteJSONPatch(inner)
	}
}

var kustomizationName = regexp.MustCompile(`^(?:kustomization\.ya?ml|Kustomization)$`)

// layers lists the file at path and the local files that it builds on, the topmost first. From a folder it takes the files
// whose names match inFolder. It skips what cannot be read, which kustomize will report.
func (l *loader) layers(path string, inFolder *regexp.Regexp, seen map[*input]bool) (layers []*input) {
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			if inFolder.MatchString(entry.Name()) && !entry.IsDir() {
				layers = append(layers, l.layers(filepath.Join(path, entry.Name()), kustomizationName, seen)...)
			}
		}
	}
	if err != nil || !info.Mode().IsRegular() {
		return layers
	}
	in, err := l.open(path)
	if err != nil || seen[in] {
		return nil
	}
	seen[in], layers = true, []*input{in}
	for _, base := range slices.Backward(in.bases) {
		layers = append(layers, l.layers(filepath.Join(filepath.Dir(path), base), kustomizationName, seen)...)
	}
	// The images and the namespace of an overlay are set after those of its bases.
	for _, layer := range layers {
		for _, w := range layer.Servers {
			w.namespace = cmp.Or(in.namespace, w.namespace)
			for _, image := range in.images {
				if now := renamed(w.Image, image); now != w.Image {
					w.Image, w.imageAt = now, in.wordsOf(image)[0]
				}
			}
		}
	}
	return layers
}

var imageTag = regexp.MustCompile(`(?::[\w.-]+)?(?:@.*)?$`)

func renamed(image string, rule *yamldoc.Node) string {
	tag := imageTag.FindString(image)
	name := strings.TrimSuffix(image, tag)
	if name != rule.Get("name").Text() {
		return image
	}
	if rule.Get("digest") != nil {
		tag = "@" + rule.Get("digest").Text()
	}
	if rule.Get("newTag") != nil {
		tag = ":" + rule.Get("newTag").Text()
	}
	return cmp.Or(rule.Get("newName").Text(), name) + tag
}

// withBases puts the Kustomize bases of the inputs ahead of them, so that segment sizes there are checked too. Bases are
// normally only read. Where the named overlay does not itself define a worker or its connector, the topmost base that does
// is edited.
func (l *loader) withBases(inputs []*input, request Request) []*input {
	held, connected, patched, folders := map[string]bool{}, map[string]bool{}, map[string]bool{}, map[string]bool{}
	hold := func(in *input) {
		for _, w := range in.Servers {
			held[w.identity], connected[w.identity] = true, connected[w.identity] || w.connector != nil
			if w.patch {
				patched[w.identity], folders[filepath.Dir(in.Path)] = true, true
			}
		}
	}
	for _, in := range inputs {
		hold(in)
	}
	for _, in := range l.below {
		needed := slices.ContainsFunc(in.Servers, func(w *Server) bool {
			needsConnector := request.Connector.Role == w.Role || in.marks.owned[entryOf(scope(w.Role), extraConfig)]
			return w.Role != "" && (!held[w.identity] || (needsConnector && w.connector != nil && !connected[w.identity]))
		})
		if needed && !slices.Contains(inputs, in) {
			hold(in)
			in.isBase, inputs = true, slices.Insert(inputs, 0, in)
		}
	}
	bases, seen := &File{}, map[*input]bool{}
	for _, folder := range slices.Sorted(maps.Keys(folders)) {
		for _, in := range l.layers(folder, yamlName, seen) {
			for _, w := range in.Servers {
				if w.Role != "" && patched[w.identity] && !slices.ContainsFunc(inputs, func(named *input) bool { return named.realPath == in.realPath }) {
					bases.Servers = append(bases.Servers, w)
				}
			}
		}
	}
	slices.Reverse(bases.Servers)
	return slices.Insert(inputs, 0, &input{File: bases, fixed: true})
}

// patched gives the servers as they run, with each Kubernetes patch merged into its container if that is among them. The
// result is for reading, not for editing.
func patched(servers []*Server) (merged []*Server) {
	index := map[string]int{}
	for _, patches := range []bool{false, true} {
		for _, w := range servers {
			if i, hasBase := index[w.identity]; w.patch == patches && patches && hasBase {
				merged[i] = merged[i].under(w)
			} else if w.patch == patches {
				index[w.identity], merged = len(merged), append(merged, w)
			}
		}
	}
	return merged
}

func (w Server) under(patch *Server) *Server {
	w.settings, w.fields = slices.Concat(w.settings, patch.settings), slices.Concat(w.fields, patch.fields)
	w.Role, w.sends, w.unread = cmp.Or(patch.Role, w.Role), patch.sends || w.sends, cmp.Or(patch.unread, w.unread)
	if len(patch.words) > 0 {
		w.words, w.File, w.Line = patch.words, patch.File, patch.Line
	}
	return &w
}
