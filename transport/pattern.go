package transport

import (
	"bytes"
	"fmt"
	"math/rand/v2"
)

// patternPeriod is prime, so that data which lands at the wrong offset does not match by chance.
const patternPeriod = 262139

// pattern is what prefill's window repeats. It is random, so that nothing on the path can compress it.
func pattern() []byte {
	block := make([]byte, patternPeriod)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block) // documented never to fail
	return block
}

// prepare fills prefill's window, and clears decode's. That also maps every page before the clock starts.
func prepare(backend Backend, role Role) error {
	block := pattern()
	if role == Decode {
		clear(block)
	}
	for offset := Bytes(0); offset < WindowSize; offset += patternPeriod {
		if err := backend.Store(offset, block[:min(patternPeriod, WindowSize-offset)]); err != nil {
			return err
		}
	}
	return nil
}

func verify(backend Backend, reached Bytes) error {
	if reached <= 0 || reached > WindowSize {
		return fmt.Errorf("the peer claims to have moved %d bytes of a window of %d", reached, WindowSize)
	}
	want, got := pattern(), make([]byte, patternPeriod)
	for offset := Bytes(0); offset < reached; offset += patternPeriod {
		length := min(patternPeriod, reached-offset)
		if err := backend.Load(offset, got[:length]); err != nil {
			return err
		}
		if !bytes.Equal(got[:length], want[:length]) {
			return fmt.Errorf("the data that arrived is wrong between bytes %d and %d", offset, offset+length)
		}
	}
	return nil
}
