package ucxenv

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A syntaxKind is a form of value that UCX parses.
type syntaxKind string

const (
	anyText     syntaxKind = "text" // also the rare forms that are not checked
	sizeValue   syntaxKind = "size"
	integer     syntaxKind = "integer"
	integerInf  syntaxKind = "integer-inf"
	integerAuto syntaxKind = "integer-inf-auto"
	decimal     syntaxKind = "decimal"
	yesNo       syntaxKind = "yes-no"
	yesNoTry    syntaxKind = "yes-no-try"
	yesNoAuto   syntaxKind = "yes-no-try-auto"
	onOffAuto   syntaxKind = "on-off-auto"
	timeValue   syntaxKind = "time"
	timeAuto    syntaxKind = "time-inf-auto"
	bandwidth   syntaxKind = "bandwidth"
	numberRange syntaxKind = "range"
	allowList   syntaxKind = "allow-list"
	oneOf       syntaxKind = "one-of"
	listOf      syntaxKind = "list-of"
)

type syntax struct {
	kind    syntaxKind
	choices []string // for oneOf and listOf
}

// UCX reads numbers with sscanf, so most patterns leave the end open: it takes "4x" as 4.
const (
	integerPattern = `\s*[+-]?\d+`
	decimalPattern = `\s*[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?`
	scannedDecimal = `(?:` + decimalPattern + `|\s*[+-]?(?i:inf|nan|0x[0-9a-f]+))`
	boolPattern    = `(?i:y|yes|n|no)|on|off|0|1`
	timePattern    = scannedDecimal + `(?:$|[ms]$|[mun]s)`
)

var patterns = map[syntaxKind]struct {
	form  *regexp.Regexp
	takes string
}{
	sizeValue:   {regexp.MustCompile(`(?i)^(?:inf$|auto$|` + integerPattern + `(?:$|[bkmgt](?:$|b)))`), "a whole size such as 65536, 256k or 1m"},
	integer:     {regexp.MustCompile(`^` + integerPattern), "a whole number"},
	integerInf:  {regexp.MustCompile(`(?i)^(?:inf$|` + integerPattern + `)`), "a whole number or inf"},
	integerAuto: {regexp.MustCompile(`(?i)^(?:inf$|auto$|` + integerPattern + `)`), "a whole number, inf or auto"},
	decimal:     {regexp.MustCompile(`^` + scannedDecimal), "a number"},
	yesNo:       {regexp.MustCompile(`^(?:` + boolPattern + `)$`), "y or n"},
	yesNoTry:    {regexp.MustCompile(`^(?:(?i:try|maybe)|` + boolPattern + `)$`), "y, n or try"},
	yesNoAuto:   {regexp.MustCompile(`^(?:(?i:try|maybe|auto)|` + boolPattern + `)$`), "y, n, try or auto"},
	onOffAuto:   {regexp.MustCompile(`(?i)^(?:try|maybe|auto|` + boolPattern + `)$`), "on, off or auto"},
	timeValue:   {regexp.MustCompile(`^` + timePattern), "a time such as 10s or 500ms"},
	timeAuto:    {regexp.MustCompile(`^(?:auto$|` + timePattern + `)`), "a time such as 10s or 500ms, inf or auto"},
	bandwidth:   {regexp.MustCompile(`^(?:(?i:auto)$|` + scannedDecimal + `\s*(?:b|[BKMGT][Bb])(?:ps|/s|s)(?:$|\s))`), "a rate such as 2200MBs or 25Gbps, or auto"},
	numberRange: {regexp.MustCompile(`^\s*\+?\d[^-]*(?:$|-` + integerPattern + `)`), "a number or a range such as 40000-40031"},
}

// CheckValue returns an error if UCX's parser would refuse value for the named option. It accepts any value
// for a name that is no option, and for the few options whose syntax is a nested list.
func CheckValue(name, value string) error {
	if takes, ok := options()[name].accepts(value); !ok {
		return fmt.Errorf("UCX refuses %q for %s, which takes %s", value, name, takes)
	}
	return nil
}

func (s syntax) accepts(value string) (takes string, ok bool) {
	items := strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
	unlisted := func(item string) bool {
		return !slices.ContainsFunc(s.choices, func(choice string) bool { return strings.EqualFold(choice, item) })
	}
	switch s.kind {
	case oneOf:
		return "one of " + strings.Join(s.choices, ", "), !unlisted(value)
	case listOf:
		return "a list of " + strings.Join(s.choices, ", "), !slices.ContainsFunc(items, unlisted)
	case allowList:
		return `either "all" or a list of names`, len(items) < 2 || items[0] != "all"
	}
	pattern, checked := patterns[s.kind]
	return pattern.takes, !checked || pattern.form.MatchString(value)
}
