package yamldoc

import (
	"strconv"

	"go.yaml.in/yaml/v4"
)

// Copy is n as a Value for another document, with its aliases expanded. n must not be nil.
func (n *Node) Copy() Value { return n.expanded() }

// Int is a whole number.
func Int(n int) Value { return Value{kind: yaml.ScalarNode, text: strconv.Itoa(n), tag: "!!int"} }

// Bool is true or false.
func Bool(b bool) Value {
	return Value{kind: yaml.ScalarNode, text: strconv.FormatBool(b), tag: "!!bool"}
}
