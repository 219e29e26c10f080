package probe

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// FastestPath is the zero Path if there is none.
func (l *Link) FastestPath() Path {
	return slices.MaxFunc(append(slices.Clip(l.Paths), Path{}), func(a, b Path) int { return cmp.Compare(a.Rate, b.Rate) })
}

// SlowOverlay reports whether a host's end of the path is a tunnel that gave under half of the best path's rate.
func (l *Link) SlowOverlay(path Path, role unit.Role) bool {
	d := l.Host(role).Device(path.Device(role))
	return d != nil && d.Overlay && path.Rate > 0 && path.Rate < l.FastestPath().Rate/2
}

// GoodDevices lists the devices of a host that are a good way to the other, with commas between them.
func (l *Link) GoodDevices(role unit.Role) string {
	var names []string
	for _, path := range l.Paths {
		if !l.SlowOverlay(path, unit.Prefill) && !l.SlowOverlay(path, unit.Decode) {
			names = append(names, path.Device(role))
		}
	}
	return strings.Join(names, ",")
}

// DeviceEnv restricts a host's UCX to the given devices.
func (l *Link) DeviceEnv(role unit.Role, devices string) ucxenv.Set {
	host, env := l.Host(role), ucxenv.Set{ucxenv.NetDevices: devices}
	// Naming any device hides all the others.
	for _, port := range host.RDMA {
		if port.Active {
			env[ucxenv.NetDevices] += "," + port.Name
		}
	}
	if route := host.Device(host.Route.Device); route != nil && route.Bridge() && !l.Loopback {
		env[ucxenv.BridgeEnable] = "y" // UCX leaves bridges out; with the devices named, no other one comes in
	}
	return env
}
