package deploy

import (
	"cmp"
	"slices"
)

// Patched gives the workers as they run: each Kubernetes patch laid over its container, where that is among them.
// The result is for reading, not for editing.
func Patched(workers []*Server) []*Server {
	var patched []*Server
	for _, patches := range []bool{false, true} {
		for _, w := range workers {
			if w.patch != patches {
				continue
			}
			i := slices.IndexFunc(patched, func(base *Server) bool { return w.patch && base.identity == w.identity })
			if i < 0 {
				patched = append(patched, w)
				continue
			}
			merged := *patched[i]
			merged.settings = slices.Concat(merged.settings, w.settings)
			merged.Role, merged.sends = cmp.Or(w.Role, merged.Role), w.sends || merged.sends
			merged.unread = cmp.Or(w.unread, merged.unread)
			if len(w.words) > 0 {
				merged.words, merged.File, merged.Line = w.words, w.File, w.Line
			}
			patched[i] = &merged
		}
	}
	return patched
}
