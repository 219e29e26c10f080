package report

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// A settingGroup is the settings that go in one place.
type settingGroup struct {
	Where    string // a heading
	Settings []setting
}

// A setting is one or more assignments that go together.
type setting struct{ Text, Why string }

const bothRoles = "prefill and decode"

// settingsOf lists each variable of the result's env once, under the roles that take it, and then the NIXL setting.
func settingsOf(r *result.Result) []settingGroup {
	lead := "Set on "
	if !r.Tuned() {
		lead = "The env of "
	} else if isDeployed(r) {
		lead = "Keep on "
	}
	byPlace := map[string][]setting{}
	left := unit.PerRole[ucxenv.Set]{Prefill: r.Env.Prefill, Decode: r.Env.Decode}
	take := func(role unit.Role, names []string) ucxenv.Set {
		taken := ucxenv.Set{}
		for _, name := range names {
			if value, set := (*left.Of(role))[name]; set {
				taken[name] = value
			}
		}
		*left.Of(role) = left.Of(role).Without(names...)
		return taken
	}
	place := func(reason result.Reason) {
		var of unit.PerRole[ucxenv.Set]
		for _, role := range unit.Roles() {
			if reason.Role == "" || reason.Role == role {
				*of.Of(role) = take(role, reason.Names)
			}
		}
		places := map[string]ucxenv.Set{string(unit.Prefill): of.Prefill, string(unit.Decode): of.Decode}
		if maps.Equal(of.Prefill, of.Decode) {
			places = map[string]ucxenv.Set{bothRoles: of.Prefill}
		}
		for where, env := range places {
			if len(env) > 0 && !isOfNIXL(r, reason) {
				byPlace[where] = append(byPlace[where], setting{shellAssignments(env), reason.Why})
			}
		}
	}
	for _, reason := range r.Reasons {
		place(reason)
	}
	place(result.Reason{Names: left.Prefill.With(left.Decode).Names()})
	var groups []settingGroup
	for _, where := range []string{bothRoles, string(unit.Prefill), string(unit.Decode)} {
		if settings := byPlace[where]; settings != nil {
			groups = append(groups, settingGroup{lead + where, settings})
		}
	}
	if n := r.NIXL; n != nil {
		groups = append(groups, nixlGroup(r, n))
	}
	if env := harmful(r); len(env) > 0 {
		groups = append(groups, settingGroup{"Remove by hand", []setting{{shellAssignments(env), "the faster time is without them"}}})
	}
	return groups
}

// isDeployed reports whether the recommended variables are just those of the user's present env.
func isDeployed(r *result.Result) bool {
	base := r.Candidate(result.Base)
	return base != nil && maps.Equal(base.Env.Prefill, r.Env.Prefill) && maps.Equal(base.Env.Decode, r.Env.Decode)
}

// harmful is the variables of a present env that was beaten, as far as the recommendation does not replace them.
// kvtune inject takes no value of the user's away.
func harmful(r *result.Result) ucxenv.Set {
	base := r.Candidate(result.Base)
	if base == nil || r.Search == nil || r.Search.AgainstBase != result.BeatsBase {
		return nil
	}
	return base.Env.Prefill.Without(r.Env.Prefill.Names()...)
}

func nixlGroup(r *result.Result, n *result.NIXL) settingGroup {
	where, text := ", in kv_connector_extra_config", n.Setting
	for _, reason := range r.Reasons {
		if isOfNIXL(r, reason) {
			where, text = "", shellAssignments(ucxenv.Set{reason.Names[0]: r.Env.Of(n.Role)[reason.Names[0]]})
		}
	}
	return settingGroup{fmt.Sprintf("NIXL setting for %s%s (needs %s)", n.Role, where, n.Needs), []setting{{text, describeThreadsGain(r, n)}}}
}

// shellAssignments can be pasted before a command.
func shellAssignments(env ucxenv.Set) string { return strings.Join(shell.Assignments(env), " ") }

// remarksOf says what applying the settings takes, and what else would pay.
func remarksOf(r *result.Result) []string {
	if !r.Tuned() {
		return nil
	}
	var remarks []string
	if r.Multipath != nil {
		remarks = append(remarks, "Multipath TCP takes other values and a set-up with CAP_NET_ADMIN, which kvtune inject writes.")
	}
	var own []string
	for _, n := range r.Nodes {
		if len(n.Env) > 0 {
			own = append(own, fmt.Sprintf("%s on rank %d", shellAssignments(n.Env), n.Rank))
		}
	}
	const mostListed = 2
	if len(own) > mostListed {
		remarks = append(remarks, fmt.Sprintf("%d nodes also need devices of their own, which kvtune env lists.", len(own)))
	} else if own != nil {
		remarks = append(remarks, "Also set "+strings.Join(own, ", and ")+".")
	}
	segments, err := r.Env.Prefill.Segments()
	if running := cmp.Or(r.Running, &result.Running{}); err == nil && !isDeployed(r) && segments.TX > cmp.Or(running.SmallestRX, ucxenv.DefaultRXSegment) {
		remarks = append(remarks, "Beside running workers raise RX everywhere before TX, or they crash; kvtune inject does that.")
	}
	if r.MemoryCost > 0 && !isDeployed(r) {
		remarks = append(remarks, describeMemoryCost(r))
	}
	if b := r.BlockSize; b != nil {
		remarks = append(remarks, fmt.Sprintf("%s %d on both roles gave a further %s, if your attention backend takes it.",
			b.Flag, b.Tokens, describeRatio(result.Effect{Ratio: b.Ratio})))
	}
	return remarks
}
