package ucxenv

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/unit"
)

// UCX's own segment sizes.
const (
	DefaultTXSegment = 8 * unit.KiB
	DefaultRXSegment = 64 * unit.KiB
)

// Segments are the largest TCP message that one end sends (TX) and can take in (RX).
type Segments struct{ TX, RX Bytes }

// SegmentsOf is the set that sends messages of the given size, and takes in that size and UCX's default.
func SegmentsOf(size Bytes) Set {
	return Set{TXSegSize: FormatSize(size), RXSegSize: FormatSize(max(size, DefaultRXSegment))}
}

// Segments gives the sizes in force under s, with UCX's defaults where s is silent.
func (s Set) Segments() (Segments, error) {
	tx, err := s.segment(TXSegSize, DefaultTXSegment)
	if err != nil {
		return Segments{}, err
	}
	rx, err := s.segment(RXSegSize, DefaultRXSegment)
	return Segments{TX: tx, RX: rx}, err
}

func (s Set) segment(name string, fallback Bytes) (Bytes, error) {
	value, set := s[name]
	if !set {
		return fallback, nil
	}
	size, err := ParseSize(value)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	return size, nil
}

// segmentError says what comes of a TX segment that does not fit an RX segment.
func segmentError(sender, receiver Role, tx, rx Bytes) error {
	outcome := "which crashes " + string(receiver)
	if sender == receiver {
		outcome = "so UCX does not start there"
	}
	return fmt.Errorf("%s's TX segment (%s) is above %s's RX segment (%s), %s", sender, FormatSize(tx), receiver, FormatSize(rx), outcome)
}

// Check returns an error unless each end's RX segment is at least both ends' TX segment.
// A size that UCX cannot read is an error too.
func (p Pair) Check() error {
	var segments unit.PerRole[Segments]
	for _, role := range unit.Roles() {
		var err error
		if *segments.Of(role), err = p.Of(role).Segments(); err != nil {
			return fmt.Errorf("%s: %w", role, err)
		}
	}
	// An end that cannot start crashes nobody, so that is reported first.
	for _, ends := range [][2]Role{{Prefill, Prefill}, {Decode, Decode}, {Prefill, Decode}, {Decode, Prefill}} {
		if tx, rx := segments.Of(ends[0]).TX, segments.Of(ends[1]).RX; tx > rx {
			return segmentError(ends[0], ends[1], tx, rx)
		}
	}
	return nil
}

// ForumSegment is the size that forums recommend. No published measurement gains from a larger one.
const ForumSegment = unit.MiB
