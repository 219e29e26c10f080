package remote

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/kvtune/kvtune/internal/wire"
)

const (
	// cleanUpWait is how long the far end gets to clean up before the command is killed. It cleans up even then.
	cleanUpWait = 5 * time.Second
	// mostOutput bounds what is read from a host that prints without end.
	mostOutput = 1 << 20
	// longestStart allows for a password, and for many copies over one slow link.
	longestStart = 10 * time.Minute
)

// An Exit is the error for a remote shell's command that ended too early.
type Exit struct {
	Output string // its last lines
	Code   int
}

func (e *Exit) Error() string { return e.Output }

// NoFolder reports whether the shell ran, and found no place for the binary.
func (e *Exit) NoFolder() bool { return e.Code == 73 }

// A command is the program that runs sh at the far end. Closing it closes only its stdin.
type command struct {
	io.WriteCloser
	*bufio.Reader
	cmd       *exec.Cmd
	output    *os.File
	lastLines LastLines
	ended     chan struct{}
}

func startCommand(ctx context.Context, words []string) (*command, error) {
	p := &command{cmd: exec.CommandContext(ctx, words[0], words[1:]...), ended: make(chan struct{})}
	// Unlike StdoutPipe, this one can be read to its end after the command has exited.
	output, commandOutput, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = commandOutput.Close() }()
	p.Reader, p.output = bufio.NewReaderSize(output, 16<<10), output
	p.cmd.Stdout, p.cmd.Stderr = commandOutput, &p.lastLines
	// Killed outright at a password prompt, ssh would leave the terminal without its echo.
	p.cmd.Cancel = func() error { return p.cmd.Process.Signal(syscall.SIGTERM) }
	p.cmd.WaitDelay = time.Second // a ControlPersist master keeps stderr open
	if p.WriteCloser, err = p.cmd.StdinPipe(); err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		_ = output.Close()
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // how it ended is in ProcessState
		_ = output.SetReadDeadline(time.Now().Add(time.Second))
		close(p.ended)
	}()
	return p, nil
}

// send does not wait, and ignores a failure: the await that follows shows it with its cause.
func (p *command) send(parts ...[]byte) {
	go func() {
		for _, part := range parts {
			_, _ = p.Write(part)
		}
	}()
}

// await gives the words after the first line that starts with mark. It hands the script's other lines to other, and skips what login scripts print.
func (p *command) await(mark string, other func(mark string, words []string)) ([]string, error) {
	defer time.AfterFunc(longestStart, func() { _ = p.cmd.Cancel() }).Stop()
	for read := 0; read < mostOutput; {
		line, err := p.ReadSlice('\n')
		if read += len(line); err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			_, _ = p.lastLines.Write(line)
			return nil, wire.ErrClosed
		}
		switch words := strings.Fields(string(line)); {
		case len(words) == 0 || !strings.HasPrefix(words[0], "kvtune:"):
			_, _ = p.lastLines.Write(line) // a host that allows no shell may say so here
		case words[0] == mark:
			return words[1:], nil
		case other != nil:
			other(words[0], words[1:])
		}
	}
	return nil, errors.New("the login there prints without end")
}

func (p *command) stop() {
	_ = p.Close()
	select {
	case <-p.ended:
	case <-time.After(cleanUpWait):
		logrus.Debugf("%s did not end within %s", p.cmd.Args[0], cleanUpWait)
		_ = p.cmd.Process.Kill()
		<-p.ended
	}
	_ = p.output.Close()
}

// exit says how a stopped command ended.
func (p *command) exit() *Exit {
	exit := &Exit{Output: p.lastLines.String(), Code: p.cmd.ProcessState.ExitCode()}
	if exit.Output == "" {
		exit.Output = fmt.Sprintf("the connection ended (%s)", p.cmd.ProcessState)
	}
	return exit
}
