package logs

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/diagnose/stream"
	"github.com/kvtune/kvtune/internal/engine"
)

const chained = `Traceback (most recent call last):
  File "/site/vllm/core.py", line 3, in step
    try:
    except KeyError:
    raise TimeoutError
KeyError: 7

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "/site/vllm/core.py", line 5, in step
    raise RuntimeError("stuck")
RuntimeError: stuck
`

func crashes(s *Summary) (texts []string) {
	for _, event := range s.Events {
		if event.Kind == engine.Crash {
			texts = append(texts, event.At.Text)
		}
	}
	return texts
}

func TestATracebackIsReadUnderAnyPrefix(t *testing.T) {
	record := func(key, text string) string {
		encoded, _ := json.Marshal(map[string]string{key: text})
		return string(encoded) + "\n"
	}
	prefixed := func(prefix string) string {
		return eachLine(chained, func(line string) string { return prefix + line })
	}
	for name, text := range map[string]string{
		"plain":       chained,
		"CRLF, BOM":   "\ufeff" + strings.ReplaceAll(chained, "\n", "\r\n"),
		"vLLM":        prefixed("\x1b[1;36m(EngineCore pid=7)\x1b[0;0m ERROR 03-04 05:06:07 [core.py:1] "),
		"torchrun":    prefixed("[rank0]: "),
		"compose":     prefixed("decode-1  | "),
		"containerd":  prefixed("2026-03-04T05:06:07.000000000Z stderr F "),
		"docker JSON": eachLine(chained, func(line string) string { return record("log", line) }),
		"one record":  record("message", chained),
	} {
		assert.Equal(t, []string{"KeyError: 7", "RuntimeError: stuck"}, crashes(read(t, text)), name)
		assert.Empty(t, crashes(read(t, text+loadLine)), name)
	}
}

func TestACrashBeforeARestartIsKept(t *testing.T) {
	const start = "non-default args: {'model': 'm'}\n"
	assert.NotEmpty(t, crashes(read(t, loadLine+chained+start+loadLine)))
	assert.Empty(t, crashes(read(t, chained+start+loadLine)))
	assert.NotEmpty(t, crashes(read(t, "SIGTERM received\n"+start+"Segmentation fault\n")), "a new run ends the shutdown")
}

func TestAnErrorIsQuotedWithoutAUsersText(t *testing.T) {
	for _, message := range []string{
		`bad request prompt='my diary'`, `bad {"role": "user", "content": "diary"}`, `cannot encode 'this is my diary' as tokens`, `token=opensesame`,
		`cannot encode '我的diary'`, `Command '['vllm', '--api-key', 'opensesame']' failed`,
		`cannot encode "this is my diary` + strings.Repeat(" and more", 1000),
	} {
		s := read(t, strings.Replace(chained, "Error: stuck", "Error: "+message, 1)+"E0304 05:06:07.000001 7 nixl_agent.cpp:1] "+message+"\n")
		assert.Len(t, s.Events, 3, message)
		assert.NotRegexp(t, "diary|opensesame", fmt.Sprint(s))
	}
	assert.True(t, read(t, "Received request r: "+strings.Repeat("x", stream.PieceSize)+" Segmentation fault\n").Empty())
}

func TestAFloodOfErrorsStaysSmall(t *testing.T) {
	var text strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&text, "a.c:1 UCX  ERROR ep 0x%x failed\na.c:1 UCX  ERROR %s\n", i, strings.Repeat("z", i%40))
	}
	s := read(t, text.String())
	assert.Len(t, s.Events, failuresPerKind)
	assert.Equal(t, 5000, s.Events[0].Count)
}
