package profiles

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
)

// A config is one object of a config.json. A null is an absent key.
type config struct {
	prefix string // the path of this object, as it goes before a key in messages
	keys   map[string]json.RawMessage
	*reading
}

// A reading is shared by all objects of one file. It keeps the first fault, so that a caller can read many keys and
// check once, and it notes which keys were understood.
type reading struct {
	err        error
	understood map[string]bool // by path
	guessed    []string        // the paths of keys that were read in a way that the family may not mean
	opened     []*config       // the objects within the file that were read
}

// pythonNumber matches what Python's json module writes for numbers that JSON lacks, and strings, so as to pass over them.
var pythonNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)

func decodeConfig(text string) (*config, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("the file is empty")
	}
	text = pythonNumber.ReplaceAllStringFunc(text, func(match string) string {
		if match[0] == '"' {
			return match
		}
		return "null"
	})
	c := config{reading: &reading{understood: map[string]bool{}}}
	err := json.Unmarshal([]byte(text), &c.keys)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + strings.Count(text[:min(int(syntax.Offset), len(text))], "\n")
		return nil, fmt.Errorf("not valid JSON at line %d: %w", line, err)
	}
	if err != nil {
		return nil, errors.New("a config.json holds one JSON object, and this file does not")
	}
	return &c, nil
}

func (c *config) fail(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
}

// unmodelled refuses a key that changes the cache in a way that Model cannot hold.
func (c *config) unmodelled(key, what string) {
	if c.err == nil {
		c.err = finding.WithHint(fmt.Errorf("cannot size the KV cache: %s%s %s, which kvtune does not model", c.prefix, key, what),
			"%s", measureInstead)
	}
}

func (c *config) has(key string) bool {
	raw, ok := c.keys[key]
	return ok && string(raw) != "null"
}

// isSet reports a key that is present, and is neither zero, false nor empty.
func (c *config) isSet(key string) bool {
	return c.has(key) && !emptyValue.Match(c.keys[key])
}

var emptyValue = regexp.MustCompile(`^(0|0\.0|false|""|\[\s*\]|\{\s*\})$`)

// understand marks keys whose effect on the cache is accounted for, even if they have none.
func (c *config) understand(keys ...string) {
	for _, key := range keys {
		c.understood[c.prefix+key] = true
	}
}

// read decodes a key, or gives the zero value where it is absent.
func read[T bool | float64 | string | []string | []int | []json.RawMessage](c *config, key, want string) T {
	var value T
	c.understand(key)
	if c.has(key) && json.Unmarshal(c.keys[key], &value) != nil {
		c.fail("%s%s must be %s", c.prefix, key, want)
	}
	return value
}

// perLayer reads a list with an entry for each layer. Entries past the last layer belong to a draft head, and are
// dropped. After a fault the entries are zero.
func perLayer[T string | int | json.RawMessage](c *config, key string, layers int) []T {
	entries := read[[]json.RawMessage](c, key, "a list with an entry for each layer")
	values := make([]T, layers)
	if len(entries) < layers {
		c.fail("%s%s lists %d layers of %d", c.prefix, key, len(entries), layers)
		return values
	}
	for i := range values {
		if json.Unmarshal(entries[i], &values[i]) != nil {
			c.fail("%s%s cannot have the entry %.100s", c.prefix, key, entries[i])
		}
	}
	return values
}

// object is the object under key, or nil.
func (c *config) object(key string) *config { return c.open(key, c.keys[key]) }

// open decodes an object that lies under key, or gives nil.
func (c *config) open(key string, raw json.RawMessage) *config {
	inner := config{prefix: c.prefix + key + ".", reading: c.reading}
	if json.Unmarshal(raw, &inner.keys) != nil || inner.keys == nil {
		return nil
	}
	c.understand(key)
	c.opened = append(c.opened, &inner)
	return &inner
}

// section is like open, for an object that must be there. After an error it is empty.
func (c *config) section(key string, raw json.RawMessage) *config {
	inner := c.open(key, raw)
	if inner == nil {
		c.fail("%s%s must be an object", c.prefix, key)
		return &config{reading: c.reading}
	}
	return inner
}

// firstKey is the first of keys that is present, or "".
func (c *config) firstKey(keys ...string) string {
	if i := slices.IndexFunc(keys, c.has); i >= 0 {
		return keys[i]
	}
	return ""
}

func (c *config) text(key string) string { return read[string](c, key, "a string") }

// flag is a boolean, or fallback where it is absent.
func (c *config) flag(key string, fallback bool) bool {
	if !c.has(key) {
		return fallback
	}
	return read[bool](c, key, "true or false")
}

// maxConfigNumber is above any dimension or vocabulary, and keeps products of three of them within a float64's range.
const maxConfigNumber = MaxTokens

// optional is the first of keys that is present, or zero. The keys are names for one number in different model families.
func (c *config) optional(keys ...string) int {
	c.understand(keys...)
	for _, key := range keys {
		if !c.has(key) {
			continue
		}
		want := fmt.Sprintf("a whole number from 0 to %d", maxConfigNumber)
		number := read[float64](c, key, want)
		if number < 0 || number > maxConfigNumber || number != math.Trunc(number) {
			c.fail("%s%s must be %s, not %v", c.prefix, key, want, number)
			return 0
		}
		return int(number)
	}
	return 0
}

// required is like optional, for a number that must be there. After an error it is 1, which is safe to divide by.
func (c *config) required(keys ...string) int {
	number := c.optional(keys...)
	switch {
	case number > 0:
		return number
	case c.has(keys[0]):
		c.fail("%s%s must be above zero", c.prefix, keys[0])
	default:
		c.fail("cannot size the KV cache: %s%s is missing", c.prefix, keys[0])
	}
	return 1
}

// dimension is a required number that is small enough to be multiplied with others.
func (c *config) dimension(key string) int {
	number := c.required(key)
	if number > maxDim {
		c.fail("%s%s must be at most %d, not %d", c.prefix, key, maxDim, number)
		return 1
	}
	return number
}
