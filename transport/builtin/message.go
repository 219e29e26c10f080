package builtin

import (
	"encoding/binary"
	"fmt"

	"github.com/kvtune/kvtune/transport"
)

type kind uint8

// The messages, after those of UCX's emulated and direct RMA.
const (
	getRequest   kind = iota + 1 // asks for a span
	getReply                     // one fragment of it
	putFragment                  // one fragment of a span that is written
	putDirect                    // a whole span, sent from and received into the window
	putAck                       // one for each fragment, or each direct span
	notification                 // a transfer is complete
)

// headerSize is what UCX's header takes out of each segment of a get. A put's is four bytes more.
const headerSize = 16

// A message concerns one span. As queued, a reply or a put may be longer than a fragment.
type message struct {
	kind kind
	span transport.Span
}

// carriesData reports whether the span's bytes follow the header.
func (m message) carriesData() bool {
	return m.kind == getReply || m.kind == putFragment || m.kind == putDirect
}

func (m message) encode(header []byte) {
	header[0] = byte(m.kind)
	binary.LittleEndian.PutUint32(header[4:], uint32(m.span.Offset))
	binary.LittleEndian.PutUint32(header[8:], uint32(m.span.Size))
}

func decode(header []byte) (message, error) {
	m := message{kind: kind(header[0]), span: transport.Span{
		Offset: transport.Bytes(binary.LittleEndian.Uint32(header[4:])),
		Size:   transport.Bytes(binary.LittleEndian.Uint32(header[8:])),
	}}
	if m.kind < getRequest || m.kind > notification || m.span.Offset+m.span.Size > transport.WindowSize {
		return message{}, fmt.Errorf("the peer sent a malformed header (kind %d, %d bytes at %d)", m.kind, m.span.Size, m.span.Offset)
	}
	return m, nil
}
