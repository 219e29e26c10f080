package probe

import (
	"maps"
	"slices"

	"github.com/kvtune/kvtune/internal/netstat"
)

// maxDropCounters keeps the report short where a NIC has counters for each of its queues.
const maxDropCounters = 32

// The kernel's counts of TCP segments that arrived and were thrown away.
var tcpDropCounters = []string{"TCPBacklogDrop", "TCPRcvQDrop", "TCPOFODrop", "TCPZeroWindowDrop", "RcvPruned", "OfoPruned"}

func (s *survey) readCounters() (map[string]uint64, error) {
	counters := map[string]uint64{}
	maps.Copy(counters, deviceDrops(s.host.Route.Device))
	text, err := readLine(s.path("proc/self/net/netstat"))
	if err != nil {
		return counters, err
	}
	for name, count := range netstat.Counters(text, "TcpExt") {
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
