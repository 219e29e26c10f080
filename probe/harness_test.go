package probe_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/dataport"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
	"github.com/kvtune/kvtune/probe"
)

// A goroutine cannot stay in a network namespace, so each end of a test probe is this program, run again on its host.
const endVariable = "KVTUNE_TEST_PROBE_END"

type end struct {
	Session      probe.Session
	Drives, Full bool
}

func TestMain(m *testing.M) {
	if spec := os.Getenv(endVariable); spec != "" {
		if err := playEnd(spec); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	testlab.WidenParallel()
	m.Run()
}

func playEnd(spec string) error {
	var e end
	if err := json.Unmarshal([]byte(spec), &e); err != nil {
		return err
	}
	stream, err := net.FileConn(os.NewFile(3, "control"))
	if err != nil {
		return err
	}
	control := wire.NewConn(context.Background(), stream)
	defer control.Close()
	e.Session.Control = control
	if !e.Drives {
		return probe.Respond(context.Background(), e.Session)
	}
	link, err := probe.Measure(context.Background(), e.Session, probe.Options{Quick: !e.Full})
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(link)
}

// The example fills every core, so it takes its turn here. With an Output comment it would run beside other tests' rates.
func TestExample(t *testing.T) {
	testlab.Shared(t)
	printed, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	require.NoError(t, err)
	stdout := os.Stdout
	os.Stdout = printed
	Example()
	os.Stdout = stdout
	require.NoError(t, printed.Close())
	text, err := os.ReadFile(printed.Name())
	require.NoError(t, err)
	require.Equal(t, "loopback: true impassable: false measured: true\n", string(text))
}

// A run says how to probe a pair. The zero value is a quick probe over IPv4, driven by decode, as root.
type run struct {
	full, ipv6, unprivileged, prefillDrives bool
	ports                                   unit.PortRange
}

func (r run) on(t testing.TB, pair testlab.Pair) *probe.Link {
	t.Helper()
	program, err := os.Executable()
	require.NoError(t, err)
	if r.unprivileged {
		program = publicCopy(t, program)
	}
	sockets, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	credential := dataport.NewCredential()
	var (
		output   bytes.Buffer
		commands [2]*exec.Cmd
	)
	syscall.CloseOnExec(sockets[0])
	syscall.CloseOnExec(sockets[1])
	for i, host := range pair.Both() {
		role := unit.Roles()[i]
		spec, err := json.Marshal(end{Drives: r.prefillDrives == (role == unit.Prefill), Full: r.full, Session: probe.Session{
			Role: role, Local: r.address(host), Peer: r.address(pair.Both()[1-i]), Ports: r.ports, Credential: credential,
		}})
		require.NoError(t, err)
		command := host.Command(t.Context(), program)
		if r.unprivileged {
			command = host.UnprivilegedCommand(t.Context(), program)
		}
		control := os.NewFile(uintptr(sockets[i]), "control")
		command.Env, command.ExtraFiles = append(os.Environ(), endVariable+"="+string(spec)), []*os.File{control}
		command.Stderr = t.Output()
		if r.prefillDrives == (role == unit.Prefill) {
			command.Stdout = &output
		}
		require.NoError(t, command.Start())
		require.NoError(t, control.Close())
		commands[i] = command
	}
	require.NoError(t, errors.Join(commands[0].Wait(), commands[1].Wait()))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the probe saw %s", &output)
		}
	})
	var link probe.Link
	require.NoError(t, json.Unmarshal(output.Bytes(), &link))
	return &link
}

func (r run) address(host *testlab.Host) netip.Addr {
	if r.ipv6 {
		return host.Address6
	}
	return host.Address
}

func publicCopy(t testing.TB, program string) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "kvtune-probe") // t.TempDir is closed to other users
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	data, err := os.ReadFile(program)
	require.NoError(t, err)
	copied := filepath.Join(dir, "probe.test")
	require.NoError(t, errors.Join(os.WriteFile(copied, data, 0o755), os.Chmod(copied, 0o755), os.Chmod(dir, 0o755)))
	return copied
}
