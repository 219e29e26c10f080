package builtin

import (
	"fmt"
)

// receiveLoop reads as UCX does: up to one RX segment at a time, and then only the rest of a message that was cut.
func (e *endpoint) receiveLoop() error {
	segment := int(e.settings.segments.RX)
	buffer := make([]byte, 2*segment)
	for kept := 0; ; {
		received, err := e.receive(buffer[kept:segment])
		if err != nil {
			return err
		}
		unread := buffer[:kept+received]
		for len(unread) >= headerSize {
			if unread, err = e.consume(unread); err != nil {
				return err
			}
		}
		kept = copy(buffer, unread)
	}
}

// consume handles the message at the start of unread, and returns what follows it.
// Beyond its length, unread has room for one more RX segment.
func (e *endpoint) consume(unread []byte) ([]byte, error) {
	m, err := decode(unread)
	if err != nil {
		return nil, err
	}
	unread = unread[headerSize:]
	if m.carriesData() {
		arrived := min(len(unread), int(m.span.Size))
		if err := e.receiveData(m, unread[:arrived]); err != nil {
			return nil, err
		}
		unread = unread[arrived:]
	}
	switch m.kind {
	case getRequest:
		e.enqueue(message{kind: getReply, span: m.span})
	case putFragment, putDirect:
		e.enqueue(message{kind: putAck, span: m.span})
	case getReply, putAck:
		err = e.credit(m.span.Size)
	case notification:
	}
	return unread, err
}

// receiveData completes the payload whose start has arrived, and puts it in the window.
func (e *endpoint) receiveData(m message, arrived []byte) error {
	destination := e.bytesOf(m.span)
	if m.kind == putDirect {
		e.worker.do(func() { copy(destination, arrived) })
		return e.receiveAll(destination[len(arrived):])
	}
	if size := m.span.Size + headerSize; size > e.settings.segments.RX {
		return fmt.Errorf("a fragment of %s does not fit the RX segment of %s", size, e.settings.segments.RX)
	}
	payload := arrived[:m.span.Size]
	if err := e.receiveAll(payload[len(arrived):]); err != nil {
		return err
	}
	e.worker.do(func() { copy(destination, payload) })
	return nil
}

func (e *endpoint) receiveAll(into []byte) error {
	for len(into) > 0 {
		received, err := e.receive(into)
		if err != nil {
			return err
		}
		into = into[received:]
	}
	return nil
}
