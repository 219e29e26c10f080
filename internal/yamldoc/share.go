package yamldoc

// AllowShared declares that a change to n, or to anything in it, is meant for the place where the caller found n. A node
// that appears in several places through aliases can be changed once this was called for each of them.
func (e *Editor) AllowShared(n *Node) {
	if n != nil && e.file.aliased.nodes > 0 {
		n.eachUse(func(used *Node) { e.allowedUses[used]++ })
	}
}

// Holder is the map in which n is written, whatever alias led to it, and its key there. It is nil for any other node.
func (n *Node) Holder() (owner *Node, key string) {
	if n == nil || !n.parent.IsMap() {
		return nil, ""
	}
	return n.parent, n.key().text
}

// eachUse visits n and all that it shows, once for each place.
func (n *Node) eachUse(visit func(*Node)) {
	visit(n)
	for _, source := range n.merged {
		visit(source)
	}
	for _, entry := range n.entries {
		entry.Value.eachUse(visit)
	}
	for _, item := range n.Items() {
		item.eachUse(visit)
	}
}
