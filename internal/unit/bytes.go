// Package unit holds the quantities that kvtune passes around, so that no bare number has an implied unit.
package unit

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Bytes is a size. In JSON it is a whole number of bytes.
type Bytes int64

// Binary multiples.
const (
	KiB Bytes = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

var sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([kmgt]?)(i?)(b?)$`)

// ParseBytes reads a size from a flag. KiB, Ki and a lone K are powers of 1024, as in UCX; KB is a power of 1000.
func ParseBytes(text string) (Bytes, error) {
	match := sizeSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil || (match[2] == "" && match[3] != "") {
		return 0, fmt.Errorf("%q is not a size such as 4096, 64KiB or 2MiB", text)
	}
	base, power := 1024.0, 0
	if match[3] == "" && match[4] != "" {
		base = 1000
	}
	if match[2] != "" {
		power = strings.Index("kmgt", match[2]) + 1
	}
	number, err := strconv.ParseFloat(match[1], 64)
	size := math.Round(number * math.Pow(base, float64(power)))
	if err != nil || size >= math.MaxInt64 {
		return 0, fmt.Errorf("the size %q is too large", text)
	}
	return Bytes(size), nil
}

// String uses the largest binary unit that fits, with at most two decimals.
func (b Bytes) String() string {
	for i, name := range []string{"TiB", "GiB", "MiB", "KiB"} {
		if step := TiB >> (10 * i); b >= step {
			return strconv.FormatFloat(math.Round(float64(b)/float64(step)*100)/100, 'f', -1, 64) + " " + name
		}
	}
	return fmt.Sprintf("%d B", int64(b))
}

// CeilDiv is how many pieces of at most the given size it takes to hold b.
func (b Bytes) CeilDiv(piece Bytes) int64 { return int64((b + piece - 1) / piece) }
