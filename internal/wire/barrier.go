package wire

// A Barrier is embedded in a message whose sender starts its clock when the answer arrives. Whoever relays the messages of
// several senders can delay these until all have come, and so make the senders start together.
type Barrier struct {
	AtBarrier bool `json:"cue,omitempty"`
}

// IsBarrier reports whether a message that Send wrote has AtBarrier set.
func IsBarrier(message []byte) bool {
	c, err := Parse[Barrier](message)
	return err == nil && c.AtBarrier
}
