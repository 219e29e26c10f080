package probe

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// maxDropCounters keeps the report short where a NIC has counters for each of its queues.
const maxDropCounters = 32

// The kernel's counts of TCP segments that arrived and were thrown away.
var tcpDropCounters = []string{"TCPBacklogDrop", "TCPRcvQDrop", "TCPOFODrop", "TCPZeroWindowDrop", "RcvPruned", "OfoPruned"}

func (s *survey) readCounters() (map[string]uint64, error) {
	counters := map[string]uint64{}
	maps.Copy(counters, deviceDrops(s.host.Route.Device))
	// procfs leaves several of these counters out, so the file is read here.
	netstat, err := readLine(s.path("proc/self/net/netstat"))
	if err != nil {
		return counters, err
	}
	for name, count := range tcpExtCounters(netstat) {
		if slices.Contains(tcpDropCounters, name) {
			counters[name] = count
		}
	}
	proc, err := s.proc()
	if err != nil {
		return counters, err
	}
	if self, err := proc.Self(); err == nil {
		if stats, err := self.Snmp(); err == nil && stats.InErrs != nil {
			counters["TcpInErrs"] = uint64(*stats.InErrs)
		}
	}
	cpus, err := proc.NetSoftnetStat()
	for _, cpu := range cpus {
		counters["softnet dropped"] += uint64(cpu.Dropped)
	}
	return counters, err
}

// tcpExtCounters pairs the line of names with the line of values.
func tcpExtCounters(netstat string) map[string]uint64 {
	var rows [][]string
	for line := range strings.Lines(netstat) {
		if rest, ok := strings.CutPrefix(line, "TcpExt:"); ok {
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

// drops gives the counters that rose since the survey. One that wrapped or was reset is left out.
func (s *survey) drops() map[string]uint64 {
	now, _ := s.readCounters() // what cannot be read was listed at the start
	risen := map[string]uint64{}
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if before, ok := s.counters[name]; ok && now[name] > before && len(risen) < maxDropCounters {
			risen[name] = now[name] - before
		}
	}
	return risen
}
