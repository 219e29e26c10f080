package remote

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/kvtune/kvtune/internal/finding"
)

const (
	// cleanUpWait is how long the other host gets to clean up before ssh is killed. It cleans up even then.
	cleanUpWait = 5 * time.Second
	// mostOutput bounds what is read from a host that prints without end.
	mostOutput = 1 << 20
)

var errEnded = errors.New("the connection ended")

// sshOptions undo what a config may hold for logging in by hand: a terminal would garble the binary,
// and forwarded ports may be taken already. The agent has no use for the user's keys or display.
var sshOptions = []string{"-T", "-a", "-x", "-o", "RemoteCommand=none", "-o", "ClearAllForwardings=yes"}

// A session is one ssh process that runs sh on the other host.
type session struct {
	cmd       *exec.Cmd
	stdin     io.WriteCloser
	stdout    *bufio.Reader
	output    io.Closer
	complaint lastLines
	ended     chan struct{}
}

func openSession(ctx context.Context, command []string, destination string) (*session, error) {
	// Every login shell understands this one word, fish and csh included.
	args := slices.Concat(command[1:], sshOptions, []string{"--", destination, "sh"})
	s := &session{cmd: exec.CommandContext(ctx, command[0], args...), ended: make(chan struct{})}
	// Unlike StdoutPipe, this one can be read to its end after ssh has exited.
	output, sshOutput, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = sshOutput.Close() }()
	s.stdout, s.output = bufio.NewReader(output), output
	s.cmd.Stdout, s.cmd.Stderr = sshOutput, &s.complaint
	// Killed outright at a password prompt, ssh would leave the terminal without its echo.
	s.cmd.Cancel = func() error { return s.cmd.Process.Signal(syscall.SIGTERM) }
	s.cmd.WaitDelay = time.Second // a ControlPersist master keeps stderr open
	if s.stdin, err = s.cmd.StdinPipe(); err == nil {
		err = s.cmd.Start()
	}
	if err != nil {
		_ = output.Close()
		return nil, finding.WithHint(err, "--ssh needs OpenSSH's client; without it, run kvtune serve on the other host")
	}
	go func() {
		_ = s.cmd.Wait() // how it ended is in ProcessState
		_ = output.SetReadDeadline(time.Now().Add(time.Second))
		close(s.ended)
	}()
	return s, nil
}

// send ignores a failure, which the next read shows with its cause.
func (s *session) send(data []byte) { _, _ = s.stdin.Write(data) }

// await skips what login scripts print, and gives the rest of the first line that starts with mark.
func (s *session) await(mark string) (string, error) {
	for read := 0; read < mostOutput; {
		line, err := s.stdout.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return "", errEnded
		}
		if rest, found := strings.CutPrefix(string(line), mark); found {
			return rest, nil
		}
		read += len(line)
		_, _ = s.complaint.Write(line) // a host that allows no shell may say so here
	}
	return "", errors.New("the login there prints without end")
}

func (s *session) close() {
	_ = s.stdin.Close()
	select {
	case <-s.ended:
	case <-time.After(cleanUpWait):
		logrus.Debugf("ssh did not end within %s", cleanUpWait)
		_ = s.cmd.Process.Kill()
		<-s.ended
	}
	_ = s.output.Close()
}

// explainEnd says why a closed session ended before the agent listened.
func (s *session) explainEnd() error {
	const sshFailed, cannotExecute, notFound = 255, 126, 127
	said, hint := s.complaint.errorAndHint()
	if said == "" {
		said = fmt.Sprintf("%v (%s)", errEnded, s.cmd.ProcessState)
	}
	switch code := s.cmd.ProcessState.ExitCode(); {
	case code == sshFailed:
		hint = "check that plain ssh logs in there; --ssh-command passes it options"
	case (code == cannotExecute || code == notFound) && strings.Contains(said, "/kvtune-ssh."):
		hint = "a kvtune that can load UCX needs glibc; on a host without it, give the static build with --ssh-binary"
	}
	if hint == "" {
		return errors.New(said)
	}
	return finding.WithHint(errors.New(said), "%s", hint)
}
