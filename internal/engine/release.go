package engine

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// A release is an engine's major, minor and patch number.
type release [3]int

var versionSyntax = regexp.MustCompile(`^[vV]?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?([.+\-a-zA-Z][.+\-\w]*)?$`)

func parseRelease(version string) (release, error) {
	var r release
	if match := versionSyntax.FindStringSubmatch(version); match != nil {
		for i := range r {
			r[i], _ = strconv.Atoi(match[i+1]) // only a missing patch number fails, and that is 0
		}
	} else if version != "" {
		return r, fmt.Errorf("%q is not an engine version such as 0.28 or v0.28.0", version)
	}
	return r, nil
}

func (r release) atLeast(other release) bool { return slices.Compare(r[:], other[:]) >= 0 }

func (r release) String() string { return fmt.Sprintf("%d.%d.%d", r[0], r[1], r[2]) }
