package deploy

import (
	"cmp"
	"slices"
)

// Patched gives the workers as they run: each Kubernetes patch laid over its container, where that is among them.
// The result is for reading, not for editing.
func Patched(workers []*Worker) []*Worker {
	var patched []*Worker
	for _, patches := range []bool{false, true} {
		for _, w := range workers {
			if w.patch != patches {
				continue
			}
			i := slices.IndexFunc(patched, func(base *Worker) bool { return w.patch && base.identity == w.identity })
			if i < 0 {
				patched = append(patched, w)
				continue
			}
			merged := *patched[i]
			merged.settings = slices.Concat(merged.settings, w.settings)
			merged.Role, merged.Engine = cmp.Or(w.Role, merged.Role), cmp.Or(w.Engine, merged.Engine)
			merged.Backend, merged.unread = cmp.Or(w.Backend, merged.Backend), cmp.Or(w.unread, merged.unread)
			if len(w.Words) > 0 {
				merged.Words, merged.File, merged.Line = w.Words, w.File, w.Line
			}
			patched[i] = &merged
		}
	}
	return patched
}

// Unread names a source of w's env that its file only refers to, or is "".
func (w *Worker) Unread() string { return w.unread }
