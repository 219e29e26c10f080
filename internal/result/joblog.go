package result

import (
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
)

// A job has no way to hand back a file, so a result travels in its log. Each line of a record is complete in itself,
// and so survives whatever a log puts before it, after it and between it and the next.

const (
	recordMark = "kvtune-result"
	// recordWidth keeps a line within 100 columns.
	recordWidth = 64
)

var (
	recordLine = regexp.MustCompile(recordMark + ` ([0-9a-f]{8}) (\d{1,7})/(\d{1,7}) ([\w-]{1,64})\.`)
	escapeCode = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`)
	// jsonLine matches any line that Encode writes after the first.
	jsonLine = regexp.MustCompile(`^(?:}|(?:  )+(?:[}\]]|(?:"[^"]*": )?(?:[{[]|\{}|\[]|".*"|-?\d[\d.eE+-]*|true|false|null)),?)$`)
	// memberLine matches what is meant as such a line, sound or not.
	memberLine = regexp.MustCompile(`^\s+["']\w+["']\s*:`)

	errNoDocument = errors.New("this is not a file that kvtune saved")
)

// Record packs a result into lines for a log, from which Decode reads it back.
func Record(r *Result) (string, error) {
	packed, err := compress(r)
	if err != nil {
		return "", err
	}
	id := crc32.ChecksumIEEE(packed)
	parts := slices.Collect(slices.Chunk(base64.RawURLEncoding.AppendEncode(nil, packed), recordWidth))
	var out strings.Builder
	for i, part := range parts {
		fmt.Fprintf(&out, "%s %08x %d/%d %s.\n", recordMark, id, i+1, len(parts), part)
	}
	return out.String(), nil
}

// fromLog finds the last document in a log: a record, or else what --json printed.
func fromLog(log string) (string, error) {
	log = escapeCode.ReplaceAllString(log, "")
	if !strings.Contains(log, recordMark+" ") {
		return printedJSON(log)
	}
	document, err := unpack(log)
	if err == nil {
		return document, nil
	}
	// Under --json the record comes first, and may be all that a cut has taken.
	if printed, printedErr := printedJSON(log[strings.LastIndex(log, recordMark):]); printedErr == nil {
		return printed, nil
	}
	return "", finding.WithHint(err, "save all of rank 0's log once the job has ended")
}

func unpack(log string) (string, error) {
	var id string
	var total int
	parts := map[int]string{}
	for line := range strings.Lines(log) {
		if !strings.Contains(line, recordMark) {
			continue
		}
		for _, match := range recordLine.FindAllStringSubmatch(line, -1) {
			if match[1] != id {
				id, parts = match[1], map[int]string{}
			}
			index, _ := strconv.Atoi(match[2]) // the pattern admits only numbers
			total, _ = strconv.Atoi(match[3])
			parts[index] = match[4]
		}
	}
	if total == 0 || len(parts) < total {
		return "", fmt.Errorf("the result in this log is cut short: it has %d of its %d lines", len(parts), max(total, 1))
	}
	var encoded strings.Builder
	for index := 1; index <= total; index++ {
		encoded.WriteString(parts[index])
	}
	document, err := base64.RawURLEncoding.DecodeString(encoded.String())
	if err == nil {
		document, err = decompress(document)
	}
	if err != nil {
		return "", fmt.Errorf("the result in this log is damaged: %w", err)
	}
	if len(document) > int(MaxFileSize) {
		return "", fmt.Errorf("the result in this log is larger than the limit of %s", MaxFileSize)
	}
	return string(document), nil
}

// printedJSON takes the lines of an indented document from among others. Each may have a prefix of as many
// words as the first has, or of as many characters.
func printedJSON(log string) (string, error) {
	start := strings.LastIndex(log, `  "schema": `)
	if start < 0 {
		return "", errNoDocument
	}
	lineStart := strings.LastIndexByte(log[:start], '\n') + 1
	prefix := log[lineStart:start]
	var document strings.Builder
	document.WriteString("{")
	number, damaged := strings.Count(log[:lineStart], "\n"), 0
	for line := range strings.Lines(log[lineStart:]) {
		number++
		line = withoutPrefix(strings.TrimRight(line, " \r\n"), prefix)
		switch {
		case line == "}" && damaged > 0:
			return "", fmt.Errorf("the file is damaged: line %d is not valid JSON", damaged)
		case line == "}":
			return document.String() + line, nil
		case jsonLine.MatchString(line):
			document.WriteString(line)
		case damaged == 0 && memberLine.MatchString(line):
			damaged = number // to pass over it as other output would lose a value
		}
	}
	return "", errCutShort
}

// withoutPrefix cuts from line what stands where prefix does in another. Time stamps differ in their digits, and in how many.
func withoutPrefix(line, prefix string) string {
	if !strings.HasSuffix(prefix, " ") && !strings.HasSuffix(prefix, "\t") {
		return line[min(len(line), len(prefix)):]
	}
	for range strings.FieldsSeq(prefix) {
		line = strings.TrimLeft(line, " \t")
		line = line[max(0, strings.IndexAny(line, " \t")):]
	}
	return strings.TrimPrefix(line, prefix[len(strings.TrimRight(prefix, " \t")):])
}
