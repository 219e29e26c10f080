package unit

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"
)

// Rate is a data rate in Gbit/s (10^9 bits a second), in JSON too.
type Rate float64

const bytesPerGigabit = 1e9 / 8

// RateOf is the rate at which size moved in elapsed, or zero if no time passed.
func RateOf(size Bytes, elapsed time.Duration) Rate {
	if elapsed <= 0 {
		return 0
	}
	return Rate(float64(size) / bytesPerGigabit / elapsed.Seconds())
}

// BytesPerSecond converts r.
func (r Rate) BytesPerSecond() float64 { return float64(r) * bytesPerGigabit }

// TimeFor is how long size takes at r. It saturates rather than overflows.
func (r Rate) TimeFor(size Bytes) time.Duration {
	nanoseconds := float64(size) / r.BytesPerSecond() * float64(time.Second)
	if r <= 0 || nanoseconds >= math.MaxInt64 {
		return math.MaxInt64
	}
	return time.Duration(nanoseconds)
}

// BytesIn is how much moves in elapsed at r.
func (r Rate) BytesIn(elapsed time.Duration) Bytes {
	return Bytes(r.BytesPerSecond() * elapsed.Seconds())
}

// Number is r to three significant digits, without the unit.
func (r Rate) Number() string { return significant(float64(r)) }

func (r Rate) String() string { return r.Number() + " Gbit/s" }

func significant(value float64) string {
	decimals := 2
	if value > 0 {
		decimals = min(max(2-int(math.Floor(math.Log10(value))), 0), 6)
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

// Duration is a time.Duration that JSON holds as milliseconds, in fields named *_ms.
type Duration time.Duration

// Std converts d.
func (d Duration) Std() time.Duration { return time.Duration(d) }

// Milliseconds is d with its fraction.
func (d Duration) Milliseconds() float64 { return float64(d) / float64(time.Millisecond) }

func (d Duration) String() string {
	if d.Std() >= 10*time.Second {
		return significant(d.Std().Seconds()) + " s"
	}
	return significant(d.Milliseconds()) + " ms"
}

// MarshalJSON writes milliseconds.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.Milliseconds()) }

// UnmarshalJSON reads milliseconds.
func (d *Duration) UnmarshalJSON(data []byte) error {
	var milliseconds float64
	if err := json.Unmarshal(data, &milliseconds); err != nil {
		return err
	}
	nanoseconds := math.Round(milliseconds * float64(time.Millisecond))
	if math.Abs(nanoseconds) >= math.MaxInt64 {
		return fmt.Errorf("%s ms is too long a time", data)
	}
	*d = Duration(nanoseconds)
	return nil
}

// A Basis says what a figure was measured with, or that it is an estimate.
type Basis string

// The bases, from the most to the least direct.
const (
	NIXLGPU  Basis = "nixl-gpu"  // real NIXL, CUDA memory
	NIXLHost Basis = "nixl-host" // real NIXL, host memory
	UCXGPU   Basis = "ucx-gpu"   // real UCX, CUDA memory
	UCXHost  Basis = "ucx-host"  // real UCX, host memory
	Modelled Basis = "modelled"  // the builtin transport, an added GPU cost, or arithmetic
)

// Describe gives the basis in words for people. They follow a figure, after a comma or in brackets.
func (b Basis) Describe() string {
	switch b {
	case NIXLGPU:
		return "measured with NIXL on GPU memory"
	case NIXLHost:
		return "measured with NIXL on host memory"
	case UCXGPU:
		return "measured with UCX on GPU memory"
	case UCXHost:
		return "measured with UCX on host memory"
	}
	return "an estimate"
}
