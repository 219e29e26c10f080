package ucxenv

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

var sizeSyntax = regexp.MustCompile(`^\s*\+?(\d+)(b|[kmgt]b?)?$`)

// ParseSize reads a size as UCX does: a whole number and an optional k, m, g or t, in powers of 1024.
// The words "auto" and "inf", which some options take, are not sizes.
func ParseSize(value string) (Bytes, error) {
	match := sizeSyntax.FindStringSubmatch(strings.ToLower(value))
	if match == nil {
		return 0, fmt.Errorf("UCX does not read %q as a size; it takes forms such as 65536, 256k and 1m", value)
	}
	shift := 0
	if match[2] != "" {
		shift = 10 * strings.IndexByte("bkmgt", match[2][0])
	}
	number, err := strconv.ParseInt(match[1], 10, 64)
	if err != nil || number > math.MaxInt64>>shift {
		return 0, fmt.Errorf("the size %q is too large", value)
	}
	return Bytes(number << shift), nil
}

// FormatSize writes size exactly, in the shortest form that UCX reads.
func FormatSize(size Bytes) string {
	suffix := ""
	for _, next := range []string{"k", "m", "g"} {
		if size == 0 || size%1024 != 0 {
			break
		}
		size, suffix = size/1024, next
	}
	return strconv.FormatInt(int64(size), 10) + suffix
}
