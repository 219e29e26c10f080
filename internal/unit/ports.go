package unit

import (
	"fmt"
	"strconv"
	"strings"
)

// A PortRange is the ports from Low to High, both included. The zero value means any free port.
type PortRange struct {
	Low  uint16 `json:"low"`
	High uint16 `json:"high"`
}

// ParsePortRange reads LOW-HIGH or one port.
func ParsePortRange(text string) (PortRange, error) {
	lowText, highText, isRange := strings.Cut(text, "-")
	if !isRange {
		highText = lowText
	}
	low, lowErr := strconv.ParseUint(lowText, 10, 16)
	high, highErr := strconv.ParseUint(highText, 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || low > high {
		return PortRange{}, fmt.Errorf("%q is not a port range such as 40000-40031", text)
	}
	return PortRange{Low: uint16(low), High: uint16(high)}, nil
}

// IsZero reports whether any port will do.
func (r PortRange) IsZero() bool { return r == PortRange{} }

// Count is the number of ports in a range that is not zero.
func (r PortRange) Count() int { return int(r.High) - int(r.Low) + 1 }

// Contains reports whether the range allows port.
func (r PortRange) Contains(port uint16) bool {
	return r.IsZero() || (port >= r.Low && port <= r.High)
}

func (r PortRange) String() string { return fmt.Sprintf("%d-%d", r.Low, r.High) }
