package main

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/unit"
)

// A parsedFlag fills a typed variable through its parser.
type parsedFlag[T comparable] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
}

func (f parsedFlag[T]) Type() string { return f.kind }

func (f parsedFlag[T]) String() string {
	if reflect.ValueOf(*f.target).IsZero() {
		return ""
	}
	return fmt.Sprint(*f.target)
}

func (f parsedFlag[T]) Set(text string) error {
	value, err := f.parse(text)
	if err == nil {
		*f.target = value
	}
	return err
}

func sizeFlag(target *unit.Bytes) pflag.Value {
	return parsedFlag[unit.Bytes]{target, "size", unit.ParseBytes}
}

func portsFlag(target *unit.PortRange) pflag.Value {
	return parsedFlag[unit.PortRange]{target, "low-high", unit.ParsePortRange}
}

func roleFlag(target *unit.Role) pflag.Value { return choiceFlag(target, unit.Prefill, unit.Decode) }

// The rates that a link can have, in Gbit/s. Anything outside is a slip of units.
const minLinkRate, maxLinkRate = 0.001, 100_000

func rateFlag(target *unit.Rate) pflag.Value {
	return parsedFlag[unit.Rate]{target, "gbps", func(text string) (unit.Rate, error) {
		rate, err := strconv.ParseFloat(text, 64)
		if inRange := rate >= minLinkRate && rate <= maxLinkRate; err != nil || !inRange {
			return 0, fmt.Errorf("want a number of Gbit/s from %v to %v", minLinkRate, maxLinkRate)
		}
		return unit.Rate(rate), nil
	}}
}

// choiceFlag takes one of choices, in any letter case.
func choiceFlag[T ~string](target *T, choices ...T) pflag.Value {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return parsedFlag[T]{target, strings.Join(names, "|"), func(text string) (T, error) {
		if choice := T(strings.ToLower(text)); slices.Contains(choices, choice) {
			return choice, nil
		}
		return "", fmt.Errorf("want one of %s", strings.Join(names, ", "))
	}}
}
