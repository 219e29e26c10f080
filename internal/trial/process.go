package trial

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/wire"
	"github.com/kvtune/kvtune/transport/nixl"
)

// A process is a running child, and the channel to it.
type process struct {
	*wire.Conn
	cmd    *exec.Cmd
	output *headBuffer
}

// Inherits reports whether a child gets a NAME=VALUE of its parent's environment: enough to find libraries, and no secret.
func Inherits(entry string) bool {
	return slices.ContainsFunc([]string{"PATH=", "LD_LIBRARY_PATH=", "UCX_MODULE_DIR=", nixl.PluginDir + "=", "CUDA", "NVIDIA_"},
		func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
}

func inherited(t task) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return !Inherits(entry) })
	if t.Transport == NIXL && filepath.IsAbs(t.Library) {
		// Installed from source, NIXL does not find the libraries beside it.
		folders := append(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")), filepath.Dir(t.Library))
		env = slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "LD_LIBRARY_PATH=") })
		env = append(env, "LD_LIBRARY_PATH="+strings.Join(folders, ":"))
	}
	if t.Preload != "" {
		env = append(env, multipath.PreloadVariable+"="+t.Preload)
	}
	return env
}

// start runs this program again as a child, and gives it its task. The child exits once its channel closes.
func start(ctx context.Context, t task) (*process, error) {
	cmd := &exec.Cmd{
		Path: selfPath(), Args: []string{"kvtune", childArgument}, Env: inherited(t),
		Dir: "/", // UCX reads a ucx.conf in the working directory
		// In a group of its own, Ctrl-C reaches only the parent, which ends it.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
		WaitDelay:   time.Second,
	}
	if len(t.Libraries) > 0 {
		cmd.Args = append([]string{"kvtune", confineArgument}, t.Libraries...)
	}
	for _, name := range t.Env.Names() {
		cmd.Env = append(cmd.Env, name+"="+t.Env[name])
	}
	fromChild, toParent, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = toParent.Close() }()
	p := &process{cmd: cmd, output: &headBuffer{}}
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = p.output, p.output, []*os.File{toParent}
	toChild, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		_ = fromChild.Close()
		return nil, fmt.Errorf("starting a trial process: %w", err)
	}
	p.Conn = wire.NewConn(ctx, wire.Pipes{ReadCloser: fromChild, Out: toChild})
	_ = wire.Send(p, t) // a child that is gone already shows at the first Receive
	return p, nil
}

// end kills the child, if it still runs, and waits for it.
func (p *process) end() {
	_ = p.cmd.Process.Kill()
	p.Close()
	_ = p.cmd.Wait() // how it ended is in ProcessState
	if output := p.output.String(); output != "" {
		logrus.Debugf("the trial process printed: %s", output)
	}
}

// errorLine matches the lines in which UCX, NIXL or Go's runtime say what went wrong.
var errorLine = regexp.MustCompile(`(?m)(?:UCX +(?:ERROR|FATAL) +|\] )((?:Caught signal|Assertion|Fatal).*)$|UCX +(?:ERROR|FATAL) +(.*)$|^((?:panic|fatal error): .*)$|^[EF]\d{4} .*?\] (.*)$`)

// explain adds to a failure the first complaint that the child printed, once it has ended.
func (p *process) explain(failure string) string {
	if match := errorLine.FindStringSubmatch(p.output.String()); match != nil {
		return fmt.Sprintf("%s (%.200s)", failure, strings.Join(match[1:], ""))
	}
	return failure
}

// lost describes a child that stopped answering, and ends it.
func (p *process) lost(cause error) string {
	p.end()
	if errors.Is(cause, wire.ErrClosed) {
		return p.explain("the trial process crashed: " + p.cmd.ProcessState.String())
	}
	return p.explain(cause.Error())
}

// A headBuffer keeps the start of a child's output, where the cause of a failure is.
type headBuffer struct {
	mu   sync.Mutex
	data []byte
}

func (b *headBuffer) Write(data []byte) (int, error) {
	const limit = 16 << 10
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = append(b.data, data[:min(len(data), limit-len(b.data))]...)
	return len(data), nil
}

func (b *headBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.data)
}
