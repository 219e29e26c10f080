package trial

import (
	"regexp"
	"strings"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

const (
	// UCX grows its TX and RX pools by this many buffers at a time, for each worker and device.
	buffersPerGrowth = 8
	// defaultFragment is the pinned host fragment of the pipelined path.
	defaultFragment = 512 * unit.KiB
	// UCX grows the pool of such fragments by this many at a time.
	fragmentsPerGrowth = 128
	// FragmentSize is the variable that sets their size.
	FragmentSize = "UCX_RNDV_FRAG_SIZE"
)

var hostFragment = regexp.MustCompile(`(?i)(?:^|,)host:(\w+)`)

// SegmentMemory is what one UCX worker reserves for segments on one device, with that many connections.
// An RX buffer is two segments long.
func SegmentMemory(segments ucxenv.Segments, connections int) unit.Bytes {
	buffers := unit.Bytes(connections).CeilDiv(buffersPerGrowth) * buffersPerGrowth
	return unit.Bytes(buffers) * (segments.TX + 2*segments.RX)
}

// Pinned is the host memory that one rank pins, at each end, with that many lists in flight.
// Only the pipelined path pins any: whole fragments, for every descriptor that has been posted.
func Pinned(env ucxenv.Pair, list profiles.List, inflight int) unit.Bytes {
	if !env.Prefill.IsOn(ucxenv.RMAPipeline) && !env.Decode.IsOn(ucxenv.RMAPipeline) {
		return 0
	}
	var most unit.Bytes
	for _, role := range unit.Roles() {
		fragment, pinned := defaultFragment, unit.Bytes(0)
		if match := hostFragment.FindStringSubmatch(env.Of(role)[FragmentSize]); match != nil {
			if size, err := ucxenv.ParseSize(match[1]); err == nil && size > 0 {
				fragment = size
			}
		}
		for _, group := range list {
			pinned += unit.Bytes(int64(group.Count)*group.Size.CeilDiv(fragment)) * fragment
		}
		// No limit is this large, and it keeps the products that follow from overflowing.
		pinned = min(pinned, 1024*unit.TiB/unit.Bytes(inflight)) * unit.Bytes(inflight)
		growth := fragmentsPerGrowth * fragment
		most = max(most, unit.Bytes(pinned.CeilDiv(growth))*growth)
	}
	return most
}

// Memory is the most that a request with a valid plan and env takes at one end, besides the program itself.
func (r Request) Memory(role unit.Role) unit.Bytes {
	env := r.Env.Of(role)
	segments, _ := env.Segments()
	perDevice := SegmentMemory(segments, 1) * unit.Bytes(r.workers(role))
	if posting := r.Plan.Initiator(); role != posting {
		// One of the passive end's workers has all the connections.
		perDevice += SegmentMemory(segments, r.workers(posting)) - SegmentMemory(segments, 1)
	}
	devices := unit.Bytes(1 + strings.Count(env[ucxenv.NetDevices], ","))
	var pinned unit.Bytes
	for _, step := range r.Plan.Steps {
		if r.GPU {
			pinned = max(pinned, Pinned(r.Env, step.List, step.Inflight))
		}
	}
	return transport.WindowSize + unit.Bytes(r.Plan.Pairs)*(devices*perDevice+pinned)
}
