package profiles

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
)

// A config is one object of a config.json. Its readers keep the first fault in err, so that a caller can read many
// keys and check once. A null is an absent key.
type config struct {
	prefix string // the path of this object, as it goes before a key in messages
	keys   map[string]json.RawMessage
	err    error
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
	var c config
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
			"take the size and the descriptors of a transfer from the engine's log, and give --descriptors and --descriptor-size")
	}
}

func (c *config) has(key string) bool {
	raw, ok := c.keys[key]
	return ok && string(raw) != "null"
}

// read decodes a key, or gives the zero value where it is absent.
func read[T bool | float64 | string | []string | []int](c *config, key, want string) T {
	var value T
	if c.has(key) && json.Unmarshal(c.keys[key], &value) != nil {
		c.fail("%s%s must be %s", c.prefix, key, want)
	}
	return value
}

// object is the object under key, or nil.
func (c *config) object(key string) *config {
	inner := config{prefix: c.prefix + key + "."}
	if !c.has(key) || json.Unmarshal(c.keys[key], &inner.keys) != nil {
		return nil
	}
	return &inner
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
const maxConfigNumber = maxTokens

// optional is the first of keys that is present, or zero. The keys are names for one number in different model families.
func (c *config) optional(keys ...string) int {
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

// required is optional for a number that must be there. After a fault it is 1, which is safe to divide by.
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
