// Package netstat reads /proc/net/netstat, of whose counters procfs leaves out several and all of Multipath TCP's.
// It also lists sockets through netlink.
package netstat

import (
	"strconv"
	"strings"
)

// Counters gives those of one section, such as "TcpExt". A section is a line of names and a line of values.
func Counters(text, section string) map[string]uint64 {
	var rows [][]string
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, section+":"); ok {
			rows = append(rows, strings.Fields(rest))
		}
	}
	counters := map[string]uint64{}
	if len(rows) == 2 && len(rows[0]) == len(rows[1]) {
		for i, name := range rows[0] {
			counters[name], _ = strconv.ParseUint(rows[1][i], 10, 64)
		}
	}
	return counters
}
