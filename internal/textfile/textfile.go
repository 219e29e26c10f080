// Package textfile reads small text files as people really save them, and replaces files with all that belongs to them.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kvtune/kvtune/internal/unit"
)

// ReadBytes reads a file, or a pipe, untouched. It stops as soon as the content passes limit.
func ReadBytes(path string, limit unit.Bytes) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if unit.Bytes(len(data)) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %s", path, limit)
	}
	return data, nil
}

// Read is ReadBytes and then Clean.
func Read(path string, limit unit.Bytes) (string, error) {
	data, err := ReadBytes(path, limit)
	return Clean(data), err
}

// Decoding wraps r so that a byte order mark is dropped, and UTF-16 that has one becomes UTF-8.
func Decoding(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Clean decodes data as Decoding does, and ends every line with LF.
func Clean(data []byte) string {
	decoded, _ := io.ReadAll(Decoding(bytes.NewReader(data))) // the decoders replace bad bytes, and never fail
	return lineEnds.Replace(string(decoded))
}
