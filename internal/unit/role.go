package unit

import (
	"fmt"
	"strings"
)

// A Role is one end of the transfer. KV flows from prefill to decode.
type Role string

// The two roles.
const (
	Prefill Role = "prefill"
	Decode  Role = "decode"
)

// Roles lists both roles in the order that KV flows.
func Roles() [2]Role { return [2]Role{Prefill, Decode} }

// ParseRole reads a role in any letter case.
func ParseRole(text string) (Role, error) {
	role := Role(strings.ToLower(text))
	if role != Prefill && role != Decode {
		return "", fmt.Errorf("%q is not a role; the roles are prefill and decode", text)
	}
	return role, nil
}

// Other is the role at the far end.
func (r Role) Other() Role {
	if r == Prefill {
		return Decode
	}
	return Prefill
}

// PerRole holds one value for each end.
type PerRole[T any] struct {
	Prefill T `json:"prefill"`
	Decode  T `json:"decode"`
}

// Of points at the value for role.
func (p *PerRole[T]) Of(role Role) *T {
	if role == Prefill {
		return &p.Prefill
	}
	return &p.Decode
}
