package multipath_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"golang.org/x/sys/unix"

	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/netstat"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
)

var widest = multipath.Setup{Flows: multipath.MaxFlows, Listener: unit.Prefill, ReceiveBuffer: 16 * unit.MiB}

func script(toward netip.Addr, ports unit.PortRange, role unit.Role) string {
	return strings.Join(multipath.Deployment{Setup: widest, Ports: multipath.Ports(ports), Toward: toward}.Lines(role), "\n")
}

// withoutIDs leaves out what differs between two set-ups that do the same.
func withoutIDs(state string) (lines []string) {
	for line := range strings.Lines(state) {
		if before, _, _ := strings.Cut(line, " id "); !strings.Contains(line, "altname") {
			lines = append(lines, before)
		}
	}
	return lines
}

func TestATrialAndTheLinesSetUpTheSameAndOnlyTheTrialIsUndone(t *testing.T) {
	testlab.Parallel(t)
	testenv.MultipathLibrary(t)
	for _, six := range []bool{false, true} {
		t.Run(fmt.Sprint("IPv6 ", six), func(t *testing.T) {
			pair := testlab.Open(t)
			for i, host := range pair.Both() {
				role, own, other := unit.Roles()[i], host.Address, pair.Both()[1-i].Address
				if six {
					own, other = host.Address6, pair.Both()[1-i].Address6
				}
				before, during := host.MultipathState(), ""
				apply := func() {
					var undo func() error
					require.NoError(t, host.Do(func() (err error) { undo, err = widest.Apply(role, own, unit.PortRange{}); return err }))
					during = host.MultipathState()
					assert.ErrorContains(t, host.Do(func() error { _, err := multipath.Prepare(""); return err }), "another kvtune")
					require.NoError(t, host.Do(undo))
				}
				apply()
				assert.Equal(t, before, host.MultipathState())
				assert.Equal(t, widest.ExtraPorts(role), strings.Count(during, own.String()+" port 76"))

				require.NoError(t, host.Script(script(other, unit.PortRange{}, role)))
				deployed := host.MultipathState()
				assert.Equal(t, withoutIDs(during), withoutIDs(deployed))
				require.NoError(t, host.Script(script(other, unit.PortRange{}, role)))
				assert.Equal(t, deployed, host.MultipathState(), "the lines can be run again")
				apply()
				assert.Equal(t, []string{deployed, deployed}, []string{during, host.MultipathState()}, "a deployment's set-up is used as it is")
			}
		})
	}
}

func TestASetUpPassesOverBusyPortsAndOneThatFailsLeavesNoEndpoint(t *testing.T) {
	testlab.Parallel(t)
	testenv.MultipathLibrary(t)
	pair := testlab.Open(t)
	host, narrow, wide := pair.Prefill, unit.PortRange{Low: 40000, High: 40007}, unit.PortRange{Low: 40000, High: 40008}
	require.NoError(t, host.Do(func() error {
		busy, err := net.Listen("tcp", netip.AddrPortFrom(host.Address, 40003).String())
		t.Cleanup(func() { _ = busy.Close() })
		return err
	}))
	before := host.MultipathState()
	assert.ErrorContains(t, host.Do(func() error { _, err := widest.Apply(unit.Prefill, host.Address, narrow); return err }), "no port in")
	assert.Equal(t, before, host.MultipathState())

	host.Run("ip mptcp endpoint add %s port 40000 id 7 signal", host.Address)
	theirs := host.Run("ip mptcp endpoint show")
	require.Error(t, host.Script(script(pair.Decode.Address, narrow, unit.Prefill)))
	require.Error(t, host.Script(script(netip.MustParseAddr("192.0.2.1"), wide, unit.Prefill)), "there is no route")
	assert.Equal(t, theirs, host.Run("ip mptcp endpoint show"))
	require.NoError(t, host.Script(script(pair.Decode.Address, wide, unit.Prefill)))
	assert.Equal(t, 8, strings.Count(host.Run("ip mptcp endpoint show"), "signal"))
}

// The engines serve HTTP, and exchange NIXL's metadata over ZeroMQ, with sockets that the library reaches too.
const (
	server = `
import http.server, socket, threading, zmq
class Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200); self.end_headers(); self.wfile.write(body)
web = http.server.HTTPServer(("", PORT), Echo)
threading.Thread(target=web.serve_forever, daemon=True).start()
router = zmq.Context().socket(zmq.ROUTER)
router.setsockopt(zmq.TCP_KEEPALIVE, 1); router.bind(f"tcp://*:{PORT + 1}")
print(web.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PROTOCOL), flush=True)
while True: router.send_multipart(router.recv_multipart())
`
	client = `
import http.client, os, sys, zmq
data = os.urandom(4 << 20)
web = http.client.HTTPConnection(sys.argv[1], PORT, timeout=20)
web.request("POST", "/", data)
assert web.getresponse().read() == data
request = zmq.Context().socket(zmq.REQ)
request.setsockopt(zmq.RCVTIMEO, 20000); request.connect(f"tcp://{sys.argv[1]}:{PORT + 1}")
request.send(data)
assert request.recv() == data
`
)

func TestHTTPAndZeroMQWorkUnderThePreloadWithEitherKindOfPeer(t *testing.T) {
	testlab.Parallel(t)
	library, python, pair := testenv.MultipathLibrary(t), testenv.PythonWithZeroMQ(t), testlab.Open(t)
	require.NoError(t, pair.Prefill.Script(script(pair.Decode.Address, unit.PortRange{}, unit.Prefill)))
	require.NoError(t, pair.Decode.Script(script(pair.Prefill.Address, unit.PortRange{}, unit.Decode)))
	joins := func() (count uint64) {
		return netstat.Counters(pair.Prefill.Run("cat /proc/net/netstat"), "MPTcpExt")["MPJoinAckRx"]
	}
	for i, preloads := range []unit.PerRole[string]{{Prefill: library}, {Decode: library}, {Prefill: library, Decode: library}} {
		port := fmt.Sprintf("PORT = %d", 8000+10*i)
		serving := pair.Prefill.Command(t.Context(), python, "-c", port+server)
		serving.Env = append(os.Environ(), "LD_PRELOAD="+preloads.Prefill)
		said, err := serving.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, serving.Start())
		t.Cleanup(func() { _ = serving.Wait() })
		var protocol int
		_, err = fmt.Fscan(said, &protocol)
		require.NoError(t, err)
		assert.Equal(t, preloads.Prefill != "", protocol == unix.IPPROTO_MPTCP)

		asking := pair.Decode.Command(t.Context(), python, "-c", port+client, pair.Prefill.Address.String())
		asking.Env = append(os.Environ(), "LD_PRELOAD="+preloads.Decode)
		output, err := asking.CombinedOutput()
		require.NoError(t, err, "%+v: %s", preloads, output)
		assert.Equal(t, preloads.Prefill == preloads.Decode, joins() > 0, "further flows open only where both ask")
	}
}

func TestCountersAreSummedByWhatTheyMean(t *testing.T) {
	const text = "TcpExt: RcvPruned\nTcpExt: 100\nMPTcpExt: MPCapableFallbackSYNACK NoDSSInWindow RcvPruned MPTCPRetrans\nMPTcpExt: 1 20 300 4000\n"
	assert.Equal(t, multipath.Counters{Fallbacks: 1, Drops: 320}, multipath.CountersIn(text))
	assert.Equal(t, multipath.Counters{Drops: 20}, multipath.CountersIn(text).Since(multipath.Counters{Fallbacks: 5, Drops: 300}))
	assert.Equal(t, 2, multipath.Carrying([]unit.Bytes{unit.GiB, 100 * unit.MiB, unit.KiB, 0}))
	assert.Zero(t, multipath.Carrying([]unit.Bytes{0, 0}))
}
