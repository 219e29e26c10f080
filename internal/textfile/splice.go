package textfile

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// A Splice replaces the bytes from Start up to End. Where they are equal, it inserts.
type Splice struct {
	Start, End int
	Text       string
}

// Apply makes all the splices, whose offsets refer to text as given. Insertions at one offset keep their order,
// a splice that is repeated counts once, and deletions may overlap each other.
func Apply(text string, splices []Splice) (string, error) {
	splices = slices.Clone(splices)
	slices.SortStableFunc(splices, func(a, b Splice) int { return cmp.Or(a.Start-b.Start, a.End-b.End) })
	var out strings.Builder
	var last Splice
	for _, s := range splices {
		switch {
		case s == last && s.Start < s.End:
			continue
		case s.Start < last.End && s.Text == "" && last.Text == "":
			s.Start, s.End = last.End, max(s.End, last.End)
		case s.Start < last.End || s.End < s.Start || s.End > len(text):
			return "", errors.New("two changes fall on the same text")
		}
		out.WriteString(text[last.End:s.Start])
		out.WriteString(s.Text)
		last = s
	}
	return out.String() + text[last.End:], nil
}

// LineStart is the offset of the line that holds offset.
func LineStart(text string, offset int) int { return strings.LastIndexByte(text[:offset], '\n') + 1 }

// LineEnd finds the LF or CRLF that ends the line that holds offset. On a last line without one, it gives the end
// of the text and the break that the line before has.
func LineEnd(text string, offset int) (end int, lineBreak string) {
	end = len(text)
	feed := strings.IndexByte(text[offset:], '\n')
	if feed >= 0 {
		feed += offset
		end = offset + len(strings.TrimSuffix(text[offset:feed], "\r"))
	} else {
		feed = strings.LastIndexByte(text, '\n')
	}
	if feed > 0 && text[feed-1] == '\r' {
		return end, "\r\n"
	}
	return end, "\n"
}

// DeleteLines removes the whole lines from the one that holds start to the one that holds end.
// A text that lacks a final line break still lacks it afterwards.
func DeleteLines(text string, start, end int) Splice {
	start = LineStart(text, start)
	end, lineBreak := LineEnd(text, end)
	if start == 0 {
		return Splice{End: min(end+len(lineBreak), len(text))}
	}
	return Splice{Start: len(strings.TrimSuffix(text[:start-1], "\r")), End: end}
}

// A Form is how a file's text was saved, so that an edited text can be saved the same way.
type Form struct {
	mark    []byte
	wide    encoding.Encoding
	returns bool // a CR alone ends each line
}

// Open gives data as UTF-8 without a byte order mark. Unlike Clean it keeps CRLF, and Form.Bytes undoes it.
func Open(data []byte) (string, Form) {
	var form Form
	for _, known := range []Form{
		{mark: []byte{0xef, 0xbb, 0xbf}},
		{mark: []byte{0xff, 0xfe}, wide: unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
		{mark: []byte{0xfe, 0xff}, wide: unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
	} {
		if bytes.HasPrefix(data, known.mark) {
			form = known
		}
	}
	data = data[len(form.mark):]
	if form.wide != nil {
		data, _ = form.wide.NewDecoder().Bytes(data) // it replaces bad bytes, and never fails
	}
	if form.returns = bytes.ContainsRune(data, '\r') && !bytes.ContainsRune(data, '\n'); form.returns {
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	return string(data), form
}

// Bytes saves text in this form.
func (f Form) Bytes(text string) []byte {
	if f.returns {
		text = strings.ReplaceAll(text, "\n", "\r")
	}
	if f.wide != nil {
		text, _ = f.wide.NewEncoder().String(text) // as in Open
	}
	return slices.Concat(f.mark, []byte(text))
}
