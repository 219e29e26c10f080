// Package testlab builds test hosts out of network namespaces and joins them by networks with known faults.
// Everything is removed when the test ends. A test that lacks root, iproute2 or nftables is skipped.
package testlab

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/kvtune/kvtune/internal/testenv"
)

// A Lab is a set of hosts that belongs to one test.
type Lab struct {
	tb     testing.TB
	ip     string
	prefix string
}

var keptInShort byTest[bool]

// KeepInShort lets a test have a lab under -short, which is how the race detector runs. It is for the few tests
// that drive concurrent code which no test on loopback reaches, in a process whose exit code they check.
func KeepInShort(tb testing.TB) { keptInShort.set(tb, true) }

// New starts an empty lab. The test is Exclusive from here on, unless it is already Shared or Parallel.
func New(tb testing.TB) *Lab {
	tb.Helper()
	if kept, _ := keptInShort.get(tb); testing.Short() && !kept {
		tb.Skip("builds test hosts, which -short leaves out")
	}
	if runtime.GOOS != "linux" {
		testenv.Missing(tb, "Linux")
	}
	testenv.Root(tb)
	lab := &Lab{tb: tb, ip: testenv.Program(tb, "ip"), prefix: "kvtune-" + strings.ToLower(rand.Text()[:8])}
	takeTurn(tb, true)
	return lab
}

// A Host is one network namespace. It shares files, processes and CPUs with the test.
type Host struct {
	Address  netip.Addr // on eth0, in 10.77.0.0/24
	Address6 netip.Addr // on eth0, in fd77::/64

	lab       *Lab
	namespace string
}

// Host adds a host that has only loopback.
func (l *Lab) Host(name string) *Host {
	l.tb.Helper()
	h := &Host{lab: l, namespace: l.prefix + "-" + name}
	if output, err := exec.Command(l.ip, "netns", "add", h.namespace).CombinedOutput(); err != nil {
		testenv.Missing(l.tb, fmt.Sprintf("the right to make network namespaces (%s)", strings.TrimSpace(string(output))))
	}
	l.tb.Cleanup(func() {
		if output, err := exec.Command(l.ip, "netns", "delete", h.namespace).CombinedOutput(); err != nil {
			l.tb.Errorf("removing %s: %v: %s", h.namespace, err, output)
		}
	})
	h.Run("ip link set lo up")
	return h
}

// Command prepares a program to run on the host. Its process is the program itself, so signals reach it.
func (h *Host) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, h.lab.ip, append([]string{"netns", "exec", h.namespace, program}, args...)...)
}

// UnprivilegedCommand is Command as the user nobody, who must be able to read the program.
func (h *Host) UnprivilegedCommand(ctx context.Context, program string, args ...string) *exec.Cmd {
	drop := []string{"--reuid=65534", "--regid=65534", "--clear-groups", program}
	return h.Command(ctx, testenv.Program(h.lab.tb, "setpriv"), append(drop, args...)...)
}

// Run runs a line of words on the host and gives its output. A failure ends the test.
func (h *Host) Run(format string, args ...any) string {
	h.lab.tb.Helper()
	return h.feed("", strings.Fields(fmt.Sprintf(format, args...))...)
}

// Script runs shell text on the host, and stops at the first line that fails.
func (h *Host) Script(text string) error {
	if output, err := h.Command(h.lab.tb.Context(), "sh", "-ec", text).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// MultipathState is all that a set-up of Multipath TCP may change on the host.
func (h *Host) MultipathState() string {
	h.lab.tb.Helper()
	return h.Run("ip mptcp endpoint show") + h.Run("ip mptcp limits show") + h.Run("cat /proc/sys/net/ipv4/tcp_rmem") + h.Run("ip link show lo")
}

// Sysctl sets a kernel parameter of the host, such as net.ipv4.tcp_rmem.
func (h *Host) Sysctl(name, value string) {
	h.lab.tb.Helper()
	h.feed(value, "tee", "/proc/sys/"+strings.ReplaceAll(name, ".", "/"))
}

// Filter adds a chain of nftables rules to the host.
func (h *Host) Filter(family, hook, rules string) {
	h.lab.tb.Helper()
	const table = "table %s lab { chain c%s { type filter hook %s priority 0; %s; }; }"
	h.feed(fmt.Sprintf(table, family, rand.Text(), hook, rules), "nft", "-f", "-")
}

func (h *Host) feed(input string, words ...string) string {
	tb := h.lab.tb
	tb.Helper()
	command := h.Command(tb.Context(), testenv.Program(tb, words[0]), words[1:]...)
	command.Stdin = strings.NewReader(input)
	output, err := command.CombinedOutput()
	if err != nil {
		tb.Fatalf("%s on %s: %v: %s", strings.Join(words, " "), h.namespace, err, output)
	}
	return string(output)
}

// AwaitRunning waits out the time, up to a second, in which a new device is up but UCX would skip it.
func (h *Host) AwaitRunning(device string) {
	h.lab.tb.Helper()
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if strings.Contains(h.Run("ip link show dev %s", device), "state UP") {
			return
		}
	}
	h.lab.tb.Fatalf("%s on %s did not come up", device, h.namespace)
}
