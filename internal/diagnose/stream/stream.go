// Package stream opens text of any length as people hand it over: plain or gzip, UTF-8 or UTF-16, any line ends.
package stream

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"github.com/kvtune/kvtune/internal/textfile"
)

// PieceSize is the most of one line that is held at a time.
const PieceSize = 256 * 1024

const headSize = 8 * 1024

// ErrEmpty is the error for text that has only white space.
var ErrEmpty = errors.New("empty")

// A Reader yields lines.
type Reader struct {
	in        *bufio.Reader
	separator byte
	// Head is the start of the text, by which its kind can be told.
	Head []byte
}

// Open refuses what is empty or is no text.
func Open(name string, source io.Reader) (*Reader, error) {
	in := bufio.NewReader(source)
	head, err := in.Peek(2)
	if bytes.HasPrefix(head, []byte{0x1f, 0x8b}) {
		unzipped, zipErr := gzip.NewReader(in)
		if zipErr != nil {
			return nil, fmt.Errorf("%s is a damaged gzip file", name)
		}
		in = bufio.NewReader(unzipped)
	}
	in = bufio.NewReaderSize(textfile.Decoding(failing{in, err}), PieceSize)
	head, err = in.Peek(headSize)
	switch blank := len(bytes.TrimSpace(head)) == 0; {
	case blank && errors.Is(err, io.EOF):
		return nil, fmt.Errorf("%s is %w", name, ErrEmpty)
	case blank && err != nil:
		return nil, fmt.Errorf("reading %s: %w", name, err)
	case isBinary(head):
		return nil, fmt.Errorf("%s is a binary file", name)
	}
	if err != nil {
		// Peek reports a failure only once, and the reader of the last line has to see it.
		in = bufio.NewReaderSize(failing{in, err}, PieceSize)
	}
	r := &Reader{in: in, separator: '\n', Head: bytes.Clone(head)}
	if !bytes.Contains(head, []byte("\n")) && bytes.Count(head, []byte("\r")) > 0 && len(head) < headSize {
		r.separator = '\r'
	}
	return r, nil
}

// failing ends with err, if there is one, in place of io.EOF.
type failing struct {
	io.Reader
	err error
}

func (f failing) Read(p []byte) (int, error) {
	n, err := f.Reader.Read(p)
	if errors.Is(err, io.EOF) && f.err != nil {
		err = f.err
	}
	return n, err
}

// isBinary lets through the few control bytes of Docker's stream headers, and the NULs that log rotation leaves.
func isBinary(head []byte) bool {
	text := bytes.TrimLeft(head, "\x00")
	controls := 0
	for _, b := range text {
		if b < ' ' && b != '\x1b' && (b < '\b' || b > '\r') {
			controls++
		}
	}
	return controls*16 > len(text) || (len(text) == 0 && len(head) < headSize)
}

// Next gives the next line without its end, valid until the next call. A line longer than PieceSize comes in
// pieces, all but the last with more set. At the end the error is io.EOF.
func (r *Reader) Next() (line []byte, more bool, err error) {
	line, err = r.in.ReadSlice(r.separator)
	if errors.Is(err, bufio.ErrBufferFull) {
		return line, true, nil
	}
	if len(line) > 0 && errors.Is(err, io.EOF) {
		err = nil
	}
	for len(line) > 0 && (line[len(line)-1] == '\n' || line[len(line)-1] == '\r') {
		line = line[:len(line)-1]
	}
	if bytes.IndexByte(line, noBreakSpace[1]) >= 0 {
		line = bytes.ReplaceAll(line, []byte(noBreakSpace), []byte(" "))
	}
	return line, false, err
}

// noBreakSpace stands for a space in text that was copied from a web page or a chat.
const noBreakSpace = "\u00a0"
