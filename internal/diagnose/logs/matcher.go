package logs

import (
	"bytes"
	"encoding/binary"
)

// A matcher finds which of many fixed substrings a line holds. It hashes the 4 bytes at only every sixth position:
// wherever a substring lies, one of its first six 4-byte pieces starts at such a position.
type matcher struct {
	substrings [][]byte
	// slots has, for the hash of each piece, an index into pieces; 0 means that no substring has it.
	slots  [1 << slotBits]uint16
	pieces [][]piece
}

type piece struct {
	gram              uint32
	substring, offset int
}

const (
	slotBits     = 14
	gramSize     = 4
	stride       = 6
	minSubstring = gramSize + stride - 1
)

func slotOf(gram uint32) uint32 { return gram * 2654435761 >> (32 - slotBits) }

func newMatcher(substrings []string) *matcher {
	set := &matcher{pieces: make([][]piece, 1)}
	for index, substring := range substrings {
		if len(substring) < minSubstring {
			panic("needle too short: " + substring)
		}
		set.substrings = append(set.substrings, []byte(substring))
		for offset := range stride {
			gram := binary.LittleEndian.Uint32(set.substrings[index][offset:])
			slot := &set.slots[slotOf(gram)]
			if *slot == 0 {
				*slot = uint16(len(set.pieces))
				set.pieces = append(set.pieces, nil)
			}
			set.pieces[*slot] = append(set.pieces[*slot], piece{gram, index, offset})
		}
	}
	return set
}

// A hit is the index of a substring, and where it starts in the line.
type hit struct{ substring, at int }

// find appends every place where line has one of the substrings.
func (s *matcher) find(hits []hit, line []byte) []hit {
	for at := 0; at+gramSize <= len(line); at += stride {
		gram := binary.LittleEndian.Uint32(line[at:])
		slot := s.slots[slotOf(gram)]
		if slot == 0 {
			continue
		}
		for _, p := range s.pieces[slot] {
			if start := at - p.offset; p.gram == gram && start >= 0 && bytes.HasPrefix(line[start:], s.substrings[p.substring]) {
				hits = append(hits, hit{p.substring, start})
			}
		}
	}
	return hits
}
