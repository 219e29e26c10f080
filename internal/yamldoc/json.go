package yamldoc

import (
	"encoding/json"
	"strconv"
	"strings"
)

// JSON writes n as compact JSON, with its keys in order. It is "" for an absent node.
func (n *Node) JSON() string {
	var parts []string
	switch {
	case n == nil:
		return ""
	case n.IsMap():
		for _, entry := range n.entries {
			parts = append(parts, strconv.Quote(entry.Name())+":"+entry.Value.JSON())
		}
		return "{" + strings.Join(parts, ",") + "}"
	case n.IsList():
		for _, item := range n.Items() {
			parts = append(parts, item.JSON())
		}
		return "[" + strings.Join(parts, ",") + "]"
	case n.IsNull():
		return "null"
	case n.IsPlain() && json.Valid([]byte(n.text)):
		return n.text
	}
	return strconv.Quote(n.text)
}

// Match changes the value at key in the map owner until it reads as wanted does, and leaves alone what already does.
func (e *Editor) Match(owner *Node, key string, wanted *Node) {
	switch n := owner.Get(key); {
	case n.JSON() == wanted.JSON():
	case n == nil:
		e.Extend(owner, key, wanted.Copy())
	case len(n.entries) > 0 && len(wanted.entries) > 0:
		for _, entry := range n.entries {
			if wanted.Get(entry.Name()) == nil {
				e.Remove(entry.Value)
			}
		}
		for _, entry := range wanted.entries {
			e.Match(n, entry.Name(), entry.Value)
		}
	case n.isQuoted() && wanted.isQuoted():
		e.Set(n, wanted.text)
	default:
		e.Replace(n, wanted.Copy())
	}
}
