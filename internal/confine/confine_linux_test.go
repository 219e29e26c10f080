package confine

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
)

// TestMain lets this program be the confined process, since confinement cannot be undone.
func TestMain(m *testing.M) {
	switch args := slices.Concat(os.Args, []string{""}); args[1] {
	case "enter":
		panic(ExecWithoutUserFiles(Libraries(), args[0], "confined", args[2]))
	case "confined", "free":
		_ = json.NewEncoder(os.Stdout).Encode(attempt(args[2], args[1] == "confined"))
	case "listen", "listen-then-sweep":
		listen(args[1] == "listen", args[2], netip.MustParseAddr(args[3]))
	default:
		m.Run()
	}
}

// attempt reports what a thread can do that was started before the rights were dropped, as a driver's is.
func attempt(file string, confined bool) map[string]bool {
	started, dropped, done := make(chan bool), make(chan bool), make(chan map[string]bool)
	go func() {
		runtime.LockOSThread()
		started <- true
		<-dropped
		_, readErr := os.ReadFile(file)
		_, peekErr := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", os.Getppid()))
		_, socketErr := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		noNewPrivileges, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
		done <- map[string]bool{
			"read a file": readErr == nil, "write a file": os.WriteFile(file+".new", nil, 0o600) == nil,
			"change a mode": os.Chmod(file, 0o644) == nil, "run a program": exec.Command(self, "-test.list=^$").Run() == nil,
			"read another's command line": peekErr == nil, "signal another": syscall.Kill(os.Getppid(), 0) == nil,
			"open a local socket": socketErr == nil, "gain privileges": noNewPrivileges == 0,
		}
	}()
	if <-started; confined && len(DropRights()) > 0 {
		return nil
	}
	dropped <- true
	return <-done
}

// withoutCapabilities runs this program as a user that cannot become another, and so keeps its own files.
func withoutCapabilities(t *testing.T, args ...string) []string {
	program, err := os.Executable()
	require.NoError(t, err)
	if os.Geteuid() != 0 {
		return append([]string{program}, args...)
	}
	return append([]string{testenv.Program(t, "setpriv"), "--bounding-set=-all", "--inh-caps=-all", program}, args...)
}

func TestAConfinedProcessLosesItsUsersRights(t *testing.T) {
	if gap := FileGap(); gap != "" {
		testenv.Missing(t, "Landlock")
	}
	for mode, allowed := range map[string]bool{"free": true, "enter": false} {
		file := filepath.Join(t.TempDir(), "secret")
		require.NoError(t, os.WriteFile(file, []byte("secret"), 0o600))
		words := withoutCapabilities(t, mode, file)
		output, err := exec.Command(words[0], words[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		var could map[string]bool
		require.NoError(t, json.Unmarshal(output, &could))
		require.NotEmpty(t, could)
		for deed, done := range could {
			if deed != "gain privileges" || !allowed { // the test may run under no_new_privs itself
				assert.Equal(t, allowed, done, "%s: %s", mode, deed)
			}
		}
	}
}

// listen greets whoever connects, until it is killed.
func listen(held bool, address string, admitted netip.Addr) {
	addresses := []netip.Addr{netip.MustParseAddr("fd77::9"), admitted, netip.MustParseAddr("10.77.0.9")}
	if held {
		AdmitOnly(addresses)
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		panic(err)
	}
	if !held {
		guardOpenPorts(addresses)
	}
	fmt.Println("listening")
	for {
		if conn, err := listener.Accept(); err == nil {
			fmt.Fprintln(conn, "hello")
		}
	}
}

func TestOnlyTheAdmittedAddressConnects(t *testing.T) {
	testlab.Parallel(t)
	hosts, _ := testlab.New(t).Bridge(3, testlab.EthernetMTU)
	port := uint16(40000)
	for _, mode := range []string{"listen", "listen-then-sweep"} {
		for _, pair := range [][2]netip.Addr{{hosts[0].Address, hosts[1].Address}, {hosts[0].Address6, hosts[1].Address6}} {
			port++
			address := netip.AddrPortFrom(pair[0], port).String()
			words := withoutCapabilities(t, mode, address, pair[1].String())
			server := hosts[0].Command(t.Context(), words[0], words[1:]...)
			stdout, err := server.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, server.Start())
			t.Cleanup(func() { _ = server.Wait() })
			_, err = fmt.Fscanf(stdout, "listening")
			require.NoError(t, err)
			connect := func(wait time.Duration, greeted bool) func() error {
				return func() error {
					conn, err := net.DialTimeout("tcp", address, wait)
					if err != nil {
						return err
					}
					defer func() { _ = conn.Close() }()
					if err = conn.SetDeadline(time.Now().Add(wait)); greeted {
						_, err = fmt.Fscanf(conn, "hello")
					}
					return err
				}
			}
			// Without the filter the kernel would share these out between the port's two sockets.
			for range 10 {
				require.NoError(t, hosts[1].Do(connect(5*time.Second, true)), "%s on %s", mode, address)
				require.Error(t, hosts[2].Do(connect(30*time.Millisecond, false)), "%s on %s", mode, address)
			}
		}
	}
}
