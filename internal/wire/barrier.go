package wire

// A Barrier is embedded in a message whose sender starts its clock on the answer. Whoever relays the messages
// of several senders can hold their cues back, and so make them start together.
type Barrier struct {
	AtBarrier bool `json:"cue,omitempty"`
}

// IsBarrier reports whether a message that Send wrote has its Cue set.
func IsBarrier(message []byte) bool {
	c, err := Parse[Barrier](message)
	return err == nil && c.AtBarrier
}
