package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/kvtune/kvtune/internal/finding"
)

// A Channel carries whole messages, in order, to and from a peer that has been authenticated.
type Channel interface {
	Send(message []byte) error
	Receive(ctx context.Context) ([]byte, error)
}

// A PeerError is a failure that the far end reported in place of a message.
type PeerError string

func (e PeerError) Error() string { return string(e) }

type envelope[T any] struct {
	Body  *T        `json:"body,omitempty"`
	Error PeerError `json:"error,omitempty"`
	Hint  string    `json:"hint,omitempty"`
}

// Send writes body as JSON.
func Send[T any](channel Channel, body T) error {
	return send(channel, envelope[T]{Body: &body})
}

// SendError makes the peer's next Receive return err as a PeerError, with its hint.
func SendError(channel Channel, err error) error {
	return send(channel, envelope[struct{}]{Error: PeerError(err.Error()), Hint: finding.Hint(err)})
}

func send[T any](channel Channel, e envelope[T]) error {
	message, err := json.Marshal(e)
	if err != nil {
		return fmt.Errorf("encoding a message: %w", err)
	}
	return channel.Send(message)
}

// Receive reads the next message as a T.
func Receive[T any](ctx context.Context, channel Channel) (T, error) {
	message, err := channel.Receive(ctx)
	if err != nil {
		var none T
		return none, err
	}
	return Parse[T](message)
}

// Parse reads a message that Send or SendError wrote.
func Parse[T any](message []byte) (T, error) {
	var none T
	var e envelope[T]
	switch err := json.Unmarshal(message, &e); {
	case err != nil:
		return none, fmt.Errorf("the peer sent a malformed message: %w", err)
	case e.Error != "" && e.Hint != "":
		return none, finding.WithHint(e.Error, "%s", e.Hint)
	case e.Error != "":
		return none, e.Error
	case e.Body == nil:
		return none, errors.New("the peer sent an empty message")
	}
	return *e.Body, nil
}
