package report

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// onTerminal gives what write sends to a real pseudo-terminal.
func onTerminal(t *testing.T, columns uint16, write func(io.Writer)) string {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer func() { _ = master.Close() }()
	fd := int(master.Fd())
	require.NoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	require.NoError(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: columns, Row: 24}))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	go func() {
		write(terminal)
		_ = terminal.Close()
	}()
	output, _ := io.ReadAll(master) // ends with EIO once the terminal is closed
	return strings.ReplaceAll(string(output), "\r\n", "\n")
}

func TestColourAndWidthFollowTheTerminal(t *testing.T) {
	table := func(out io.Writer) { NewPrinter(out).candidates(drawnPair()) }
	for _, c := range []struct {
		term, noColour string
		coloured       bool
	}{{"xterm", "", true}, {"xterm", "1", false}, {"xterm", "0", false}, {"dumb", "", false}} {
		t.Setenv("TERM", c.term)
		t.Setenv("NO_COLOR", c.noColour)
		assert.Equal(t, c.coloured, strings.Contains(onTerminal(t, 80, table), "\x1b"), c)
	}
	assertFitsWindow(t, 50, onTerminal(t, 50, table))
	assert.Contains(t, onTerminal(t, 0, table), "p50", "a terminal that does not know its size is taken to be wide")
}

func TestProgressGivesWayToTheLog(t *testing.T) {
	t.Setenv("TERM", "xterm")
	shown := onTerminal(t, 20, func(out io.Writer) {
		progress := NewProgress(out)
		progress.Step("confirming 256k/256k")
		fmt.Fprintln(OverProgress(out), "warning: late")
		progress.Done()
	})
	assert.Regexp(t, `^\r\x1b\[K\[ *\d+ s\] confirming 2\r\x1b\[Kwarning: late\n\r\x1b\[K$`, shown)
}
