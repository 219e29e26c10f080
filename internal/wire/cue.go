package wire

// A Cue is embedded in a message whose sender starts its clock on the answer. Whoever relays the messages
// of several senders can hold their cues back, and so make them start together.
type Cue struct {
	Cue bool `json:"cue,omitempty"`
}

// IsCue reports whether a message that Send wrote has its Cue set.
func IsCue(message []byte) bool {
	c, err := Parse[Cue](message)
	return err == nil && c.Cue
}
