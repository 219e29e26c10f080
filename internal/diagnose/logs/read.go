package logs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/kvtune/kvtune/internal/diagnose/stream"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
)

// otherKinds recognise a file that was given to the wrong flag.
var otherKinds = []struct {
	sign       *regexp.Regexp
	kind, flag string
}{
	{re(`^\s*(?:# (?:HELP|TYPE) |[a-z_:]+(?:\{.*\})? [-+\d.eE]+\s)`), "Prometheus metrics", "--prefill-metrics or --decode-metrics"},
	{re(`^\s*(?:#.*\s+)*(?:export |declare -x )?[A-Z_][A-Z0-9_]*=`), "an env file", "--prefill-env or --decode-env"},
	{re(`^\s*\{\s*"schema"`), "a file that kvtune saved", "--from"},
	{re(`(?m)^(?:apiVersion|services|type): `), "a deployment file", "--config"},
}

// Read goes through a log. A log that breaks off, as a cut gzip file does, gives what came before and says so.
func Read(ctx context.Context, name string, source io.Reader, r *redact.Redactor) (*Summary, error) {
	lines, err := stream.Open(name, source)
	if err != nil {
		return nil, finding.WithHint(err, "a log is text, plain or gzip, such as the output of kubectl logs or docker logs")
	}
	s := newScanner(name, r)
	for pieces := 0; ; pieces++ {
		if pieces%4096 == 0 && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		line, more, err := lines.Next()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				s.Damage = r.Text(err.Error())
			}
			break
		}
		if !s.unfinished {
			s.Lines, s.private = s.Lines+1, false
		}
		if s.unfinished = more; !s.private {
			s.scan(line)
		}
	}
	summary := s.finish()
	if len(summary.Events)+len(summary.Transfers)+len(summary.Loads) > 0 {
		return summary, nil
	}
	for _, other := range otherKinds {
		if other.sign.Match(lines.Head) {
			return nil, finding.WithHint(fmt.Errorf("%s looks like %s, not a log", name, other.kind), "pass it with %s", other.flag)
		}
	}
	return summary, nil
}

const escape = 0x1b

// stripColours appends line without its terminal control sequences.
func stripColours(plain, line []byte) []byte {
	for {
		before, after, found := bytes.Cut(line, []byte{escape, '['})
		if plain = append(plain, before...); !found {
			return plain
		}
		for len(after) > 0 && after[0] >= ' ' && after[0] < '@' {
			after = after[1:]
		}
		line = after[min(1, len(after)):]
	}
}

// unwrapJSON gives the message of a line in the JSON form of Docker and of structured loggers.
func unwrapJSON(line []byte) ([]byte, bool) {
	if !bytes.HasPrefix(line, []byte(`{"`)) {
		return nil, false
	}
	var record struct{ Log, Message, Msg, TextPayload string }
	if json.Unmarshal(line, &record) != nil {
		return nil, false
	}
	message := record.Log + record.Message + record.Msg + record.TextPayload
	return bytes.TrimRight([]byte(message), "\r\n"), message != ""
}
