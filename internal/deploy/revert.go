package deploy

import (
	"fmt"
	"maps"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
)

// revert restores the user's value of each stale definition, and removes those that kvtune added.
func (r *rewrite) revert() (revision, error) {
	e := r.edit()
	var leaving []place
	inUse, settled, found, restored := map[entry]bool{}, map[scope]bool{}, map[slot]bool{}, map[place]bool{}
	for i, w := range r.file.Servers {
		g := r.goals[i]
		if g.leftAlone == "" && !g.additive {
			settled[scope(w.Role)], settled[bothRoles] = true, true
		}
		if r.keepEmptied(e, w.insertAt, w.emptyEnvSlot(false)); w.common != nil {
			r.keepEmptied(e, w.common.insertAt, w.emptyEnvSlot(true))
		}
		for _, s := range w.all() {
			if !r.after.manages(w, s) {
				continue
			}
			at := w.slot(s)
			original, replaced := r.after.originals[at]
			switch found[at] = true; {
			case !r.stale(i, s):
				inUse[at.entry] = inUse[at.entry] || g.leftAlone == ""
			case replaced && !restored[s.place]:
				restored[s.place] = true
				if err := s.place.restore(e, original); err != nil {
					return revision{}, err
				}
			case !replaced && !e.leaving[s.place]:
				e.leaving[s.place], leaving = true, append(leaving, s.place)
			}
		}
	}
	maps.DeleteFunc(r.after.owned, func(e entry, _ bool) bool { return settled[e.scope] && !inUse[e] })
	if err := r.checkOriginalsFound(found); err != nil {
		return revision{}, err
	}
	for _, place := range leaving {
		place.remove(e)
	}
	return e.apply()
}

// keepEmptied gives an env back the empty form that the user had, should all its variables go.
func (r *rewrite) keepEmptied(e *editor, h insertionPoint, at slot) {
	key, isKey := h.(envKey)
	if original, recorded := r.after.originals[at]; recorded && isKey {
		e.yaml.KeepEmptied(key.collection(), original.value)
	} else if key.within != "" {
		e.yaml.DropEmptied(key.holder())
	}
}

// checkOriginalsFound refuses to forget a value of the user's while its variable is still defined, since its worker may
// only have been renamed.
func (r *rewrite) checkOriginalsFound(found map[slot]bool) error {
	unexplained := map[entry]bool{}
	for at := range found {
		if _, replaced := r.after.originals[at]; !replaced {
			unexplained[at.entry] = true
		}
	}
	for at := range r.after.originals {
		if !found[at] && unexplained[at.entry] && !r.after.owned[at.entry] {
			return finding.WithHint(fmt.Errorf("%s: a comment of kvtune's holds your earlier %s for %q, and the file has no such definition now",
				r.file.Path, strings.ToUpper(at.name), at.where), "put the worker's new name in that comment, or delete the line")
		}
	}
	return nil
}
