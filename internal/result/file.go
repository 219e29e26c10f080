package result

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
)

// MaxFileSize caps a saved document, or a job log that holds one.
const MaxFileSize = 64 * unit.MiB

// Encode writes any of kvtune's documents as indented JSON.
func Encode[Document any](document Document) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(document)
	return out.Bytes(), err
}

// Save writes a document to a file.
func Save[Document any](path string, document Document) error {
	data, err := Encode(document)
	if err != nil {
		return err
	}
	return textfile.Write(path, data, textfile.Public)
}

var errCutShort = finding.WithHint(errors.New("the file is cut short"), "copy it again, or save it anew")

var documentStart = regexp.MustCompile(`^\s*\{\s*["']?schema\b`)

// Decode reads any of kvtune's documents, or the last one in a job's log, once its header shows that this version can.
func Decode[Document any](text string) (*Document, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("the file is empty")
	}
	var header struct {
		Header
		Error *struct{ Message string }
	}
	err := json.Unmarshal([]byte(text), &header)
	if syntax, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax {
		endsEarly := errors.Is(json.NewDecoder(strings.NewReader(text)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF) &&
			strings.HasPrefix(strings.TrimSpace(text), "{")
		whole := text
		if text, err = fromLog(whole); err == nil {
			if err = json.Unmarshal([]byte(text), &header); err != nil {
				err = fmt.Errorf("the file is damaged: %w", err)
			}
		}
		switch {
		case err != nil && !endsEarly && documentStart.MatchString(whole):
			line := 1 + strings.Count(whole[:max(syntax.Offset-1, 0)], "\n")
			return nil, finding.WithHint(fmt.Errorf("not valid JSON at line %d: %w", line, syntax), "mend that line, or save the file anew")
		case errors.Is(err, errNoDocument) && endsEarly:
			return nil, errCutShort
		case errors.Is(err, errNoDocument):
			return nil, finding.WithHint(err, "give a file from --out or --json, or the whole log of rank 0 of kvtune fleet")
		case err != nil:
			return nil, err
		}
	}
	switch {
	case err != nil || header.Schema < 1:
		return nil, errNoDocument
	case header.Schema > Schema:
		return nil, finding.WithHint(fmt.Errorf("the file has schema %d, and this kvtune reads up to %d", header.Schema, Schema),
			"use a newer kvtune")
	case header.Error != nil:
		return nil, fmt.Errorf("this is the output of a kvtune %s that failed: %s", header.Command, header.Error.Message)
	}
	var document Document
	if err := json.Unmarshal([]byte(text), &document); err != nil {
		return nil, fmt.Errorf("the file is damaged: %w", err)
	}
	return &document, nil
}

// Load reads a saved result.
func Load(path string) (*Result, error) {
	text, err := textfile.Read(path, MaxFileSize)
	if err != nil {
		return nil, err
	}
	r, err := Decode[Result](text)
	if err == nil && r.Link == nil && len(r.Candidates) == 0 {
		err = finding.WithHint(fmt.Errorf("this is the output of kvtune %s, and holds no measurement", r.Command),
			"save one with: kvtune tune HOST --out FILE")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if r.NIXL != nil && r.Setup.Transport != "nixl" {
		r.NIXL.UpperBound = true // not every file says so
	}
	// Schema 1 began by saying this only in the verdict.
	r.Inconclusive = r.Inconclusive || strings.Contains(r.Verdict, "too few or too noisy")
	return r, nil
}
