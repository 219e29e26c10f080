package main

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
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

// The rates that a link can have, in Gbit/s. Anything outside was given in the wrong unit.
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

// countFlag takes a whole number of at least least. Unlike pflag's own, it reads 010 as ten.
func countFlag(target *int, least int) pflag.Value {
	return parsedFlag[int]{target, "n", func(text string) (int, error) {
		count, err := strconv.Atoi(text)
		switch {
		case errors.Is(err, strconv.ErrRange):
			return 0, errors.New("the number is too large")
		case err != nil || count < least:
			return 0, fmt.Errorf("want a whole number of at least %d", least)
		}
		return count, nil
	}}
}

// ttftFlag insists on a unit, since a preset counts milliseconds and a person may mean seconds.
func ttftFlag(target *unit.Duration) pflag.Value {
	return parsedFlag[unit.Duration]{target, "duration", func(text string) (unit.Duration, error) {
		duration, err := time.ParseDuration(text)
		if err != nil || duration < time.Millisecond {
			return 0, errors.New("want a time of at least 1ms with its unit, such as 1s or 675ms")
		}
		return unit.Duration(duration), nil
	}}
}

const kvDTypeUsage = "precision of the KV cache: auto, bf16, fp16, fp8 or fp8_ds_mla"

// kvDTypeFlag takes the spellings of both engines' --kv-cache-dtype.
func kvDTypeFlag(target *profiles.KVDType) pflag.Value {
	return parsedFlag[profiles.KVDType]{target, "dtype", func(text string) (profiles.KVDType, error) {
		switch strings.ToLower(text) {
		case "auto", "bf16", "bfloat16", "fp16", "float16", "half":
			return profiles.KV16, nil
		case "fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc":
			return profiles.KV8, nil
		case "fp8_ds_mla":
			return profiles.KVDeepSeek, nil
		}
		return "", errors.New("want one of auto, bf16, fp16, fp8, fp8_e4m3, fp8_e5m2, fp8_ds_mla")
	}}
}
