package multipath

import (
	"fmt"
	"strings"

	"github.com/kvtune/kvtune/internal/unit"
)

const (
	enabledPath       = "/proc/sys/net/mptcp/enabled"
	receiveBufferPath = "/proc/sys/net/ipv4/tcp_rmem"
)

// FailureLine is for a worker to run in place of preloading the library.
const FailureLine = `echo "kvtune: the multipath set-up failed, so this worker starts on plain TCP" >&2`

// Lines set up one worker's network namespace, with iproute2 and CAP_NET_ADMIN. Each stands alone, can be run again,
// and fails if it did not do its part. The one that fails takes back what it added.
func (d Deployment) Lines(role unit.Role) []string {
	lines := []string{"grep -qx 1 " + enabledPath}
	if d.ReceiveBuffer > 0 {
		// This comes before the endpoints, whose listening sockets keep the size that they were made with.
		lines = append(lines, fmt.Sprintf(`(set -- $(cat %s); [ "$2" -ge %d ] || echo "$1 %[2]d" > %[1]s)`, receiveBufferPath, int64(d.ReceiveBuffer)))
	}
	if role != d.Listener {
		return append(lines, fmt.Sprintf("ip mptcp limits set subflows %d add_addr_accepted %[1]d", maxExtraFlows))
	}
	return append(lines, fmt.Sprintf("ip mptcp limits set subflows %d", maxExtraFlows), "("+strings.Join([]string{
		fmt.Sprintf(`address=$(ip -o route get %s | sed -n "s/.* src \([^ ]*\).*/\1/p")`, d.Toward.WithZone("")),
		`[ -n "$address" ] || exit 1`,
		`before=$(ip mptcp endpoint show)`,
		fmt.Sprintf(`enough() { [ "$(ip mptcp endpoint show | grep -c "^$address port ")" -ge %d ]; }`, d.ExtraPorts(role)),
		fmt.Sprintf(`for port in $(seq %d %d); do enough && break; ip mptcp endpoint add "$address" port "$port" signal || :; done`, d.Ports.Low, d.Ports.High),
		`enough || { ip mptcp endpoint show | grep -vxF "$before" | sed "s/.* id \([0-9]*\).*/\1/" | xargs -rn1 ip mptcp endpoint delete id; exit 1; }`,
	}, "; ")+")")
}
