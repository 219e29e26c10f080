package remote

import (
	"strings"
	"sync"

	"github.com/sirupsen/logrus"
)

// LastLines keeps the end of what a command prints, where the cause of a failure is.
type LastLines struct {
	Quiet bool // -v does not show it

	mu   sync.Mutex
	tail []byte
}

func (l *LastLines) Write(data []byte) (int, error) {
	const kept = 2 << 10
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = append(l.tail, data...)
	l.tail = l.tail[max(0, len(l.tail)-kept):]
	if l.Quiet {
		return len(data), nil
	}
	for line := range strings.Lines(string(data)) {
		if line = strings.TrimSpace(line); line != "" {
			logrus.Debugf("| %s", line)
		}
	}
	return len(data), nil
}

// String is the last few lines, from that of an error if there is one.
func (l *LastLines) String() string {
	const shown = 4
	l.mu.Lock()
	defer l.mu.Unlock()
	var lines []string
	for line := range strings.Lines(string(l.tail)) {
		line = strings.TrimSpace(line)
		if text, found := strings.CutPrefix(line, "error: "); found {
			lines = []string{text}
		} else if line != "" && !strings.HasPrefix(line, "hint: ") && !strings.HasPrefix(line, "command terminated with exit code") {
			lines = append(lines, strings.TrimPrefix(line, "ssh: "))
		}
	}
	return strings.Join(lines[max(0, len(lines)-shown):], "\n")
}
