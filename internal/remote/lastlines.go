package remote

import (
	"strings"
	"sync"

	"github.com/sirupsen/logrus"
)

// lastLines keeps the end of what ssh and the other host print, where the cause of a failure is.
type lastLines struct {
	mu   sync.Mutex
	tail []byte
}

func (l *lastLines) Write(data []byte) (int, error) {
	const kept = 2 << 10
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = append(l.tail, data...)
	l.tail = l.tail[max(0, len(l.tail)-kept):]
	for line := range strings.Lines(string(data)) {
		if line = strings.TrimSpace(line); line != "" {
			logrus.Debugf("ssh: %s", line)
		}
	}
	return len(data), nil
}

// errorAndHint gives the agent's own error and hint if it printed them, and else the last few lines.
func (l *lastLines) errorAndHint() (said, hint string) {
	const shown = 4
	l.mu.Lock()
	defer l.mu.Unlock()
	var lines []string
	for line := range strings.Lines(string(l.tail)) {
		line = strings.TrimSpace(line)
		if text, found := strings.CutPrefix(line, "error: "); found {
			lines = []string{text}
		} else if text, found := strings.CutPrefix(line, "hint: "); found {
			hint = text
		} else if line != "" {
			lines = append(lines, strings.TrimPrefix(line, "ssh: "))
		}
	}
	return strings.Join(lines[max(0, len(lines)-shown):], "\n"), hint
}
