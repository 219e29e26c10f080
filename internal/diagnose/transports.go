package diagnose

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

var rdmaTransports = []string{"rc_verbs", "rc_mlx5", "dc_mlx5", "ud_verbs", "ud_mlx5", "srd", "gga_mlx5", "rc_gda"}

var sharedMemory = []string{"posix", "sysv", "xpmem", "knem", "cma"}

// transportAliases are the names in UCX_TLS that stand for several transports.
var transportAliases = map[string][]string{
	"ib": rdmaTransports, "rc": {"rc_verbs", "rc_mlx5"}, "rc_v": {"rc_verbs"}, "rc_x": {"rc_mlx5"},
	"ud": {"ud_verbs", "ud_mlx5"}, "ud_v": {"ud_verbs"}, "ud_x": {"ud_mlx5"}, "dc": {"dc_mlx5"}, "dc_x": {"dc_mlx5"}, "gga": {"gga_mlx5"},
	"sm": sharedMemory, "shm": sharedMemory, "mm": sharedMemory[:3],
	"cuda": {"cuda_copy", "cuda_ipc", "gdr_copy"}, "rocm": {"rocm_copy", "rocm_ipc", "rocm_gdr"}, "ze": {"ze_copy", "ze_ipc", "ze_gdr"},
	"gaudi": {"gaudi_gdr"}, "ugni": {"ugni_smsg", "ugni_udt", "ugni_rdma"},
	"tcp": {"tcp"}, "self": {"self"},
}

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

// expandTransport gives the transports that one name of UCX_TLS stands for.
func expandTransport(name string) []string {
	if members, isAlias := transportAliases[name]; isAlias {
		return members
	}
	return []string{strings.TrimPrefix(name, `\`)}
}

func isRDMATransport(name string) bool {
	return slices.Contains(rdmaTransports, expandTransport(name)[0])
}

func unknownTransports(list string) []string {
	return filtered(splitList(strings.TrimPrefix(list, "^")), func(name string) bool {
		name = strings.TrimSuffix(strings.TrimPrefix(name, `\`), ":aux")
		for alias, members := range transportAliases {
			if name == alias || slices.Contains(members, name) {
				return false
			}
		}
		return name != "all"
	})
}

// allowsTransport reports whether the config's UCX_TLS lets UCX use any of the transports. An unknown value allows all.
func allowsTransport(config *worker.Worker, transports ...string) bool {
	value, set := config.Value(ucxenv.TLS)
	list, negated := strings.CutPrefix(value, "^")
	names := splitList(list)
	if !set || len(names) == 0 || names[0] == "all" {
		return true
	}
	return slices.ContainsFunc(transports, func(transport string) bool {
		return negated != slices.ContainsFunc(names, func(name string) bool { return slices.Contains(expandTransport(name), transport) })
	})
}

// allowsOnGPU is allowsTransport for the "copy" or "ipc" transport of the worker's GPU, which is taken to be NVIDIA's
// unless the list asks for another's.
func allowsOnGPU(config *worker.Worker, kind string) bool {
	if value, _ := config.Value(ucxenv.TLS); strings.HasPrefix(value, "^") {
		return allowsTransport(config, "cuda_"+kind)
	}
	return allowsTransport(config, "cuda_"+kind, "rocm_"+kind, "ze_"+kind, "gaudi_gdr")
}

func allowsRDMA(config *worker.Worker) bool { return allowsTransport(config, rdmaTransports...) }

// withTransport is the config's UCX_TLS, changed to allow one more transport.
func withTransport(config *worker.Worker, transport string) string {
	value, _ := config.Value(ucxenv.TLS)
	list, negated := strings.CutPrefix(value, "^")
	if !negated {
		return strings.Join(append(splitList(list), transport), ",")
	}
	rest := filtered(splitList(list), func(name string) bool { return !slices.Contains(expandTransport(name), transport) })
	if len(rest) == 0 {
		return "all"
	}
	return "^" + strings.Join(rest, ",")
}

var (
	rdmaDevice = regexp.MustCompile(`^(?:mlx\d|rdmap|efa|bnxt_re|irdma|roce|ibp|hfi|erdma|ionic|mana_|qedr|rxe|siw)[\w*\[\]-]*(?::\d+)?$`)
	// No peer can be reached over these.
	localDevice = regexp.MustCompile(`^(?:lo$|docker|br-|virbr|veth|cni\d|podman|kube-|nodelocaldns|dummy|cali[0-9a-f]|lxc)`)
	// These reach a peer, through a tunnel.
	overlayDevice = regexp.MustCompile(`^(?:vxlan|flannel|cilium_|tunl|weave|genev|ovn-|antrea-|tailscale|wg\d|wireguard|zt|tun\d)`)
)

func isPhysical(device string) bool {
	return !localDevice.MatchString(device) && !overlayDevice.MatchString(device)
}

// pinnedDevices gives the devices that UCX_NET_DEVICES confines UCX to, or nil.
func pinnedDevices(config *worker.Worker) []string {
	value, _ := config.Value(ucxenv.NetDevices)
	if value == "all" || strings.HasPrefix(value, "^") {
		return nil
	}
	return splitList(value)
}

// pinsDevices reports whether every worker whose env is known chooses its devices.
func (f *Facts) pinsDevices() bool {
	configs := f.effectiveConfigs()
	return len(configs) > 0 && !slices.ContainsFunc(configs, func(s *worker.Worker) bool {
		setting, set := s.Variables[ucxenv.NetDevices]
		return !set || setting.Value == "all"
	})
}

// A laneSeen is a transport and a device that UCX chose for gets and puts.
type laneSeen struct {
	logs.Event
	sameNode          bool
	transport, device string
}

func (f *Facts) lanes() []laneSeen {
	var lanes []laneSeen
	for _, event := range f.events(logs.Lanes) {
		for lane := range strings.FieldsSeq(event.Value(1)) {
			transport, device, _ := strings.Cut(lane, "/")
			lanes = append(lanes, laneSeen{event, event.Value(0) == "intra-node", transport, device})
		}
	}
	return lanes
}

func (l laneSeen) isTCP() bool { return l.transport == "tcp" }

// mayUseTCP is false once something shows that KV takes another path.
func (f *Facts) mayUseTCP() bool {
	if median, ok := f.medianTransfers(); ok && median.Each() > beyondTCP {
		return false
	}
	lanes := f.lanes()
	if between := filtered(lanes, func(l laneSeen) bool { return !l.sameNode }); len(between) > 0 {
		lanes = between
	}
	if len(lanes) > 0 {
		return slices.ContainsFunc(lanes, laneSeen.isTCP)
	}
	configs := f.effectiveConfigs()
	return len(configs) == 0 || slices.ContainsFunc(configs, func(s *worker.Worker) bool {
		pinsRDMA := allowsRDMA(s) && slices.ContainsFunc(pinnedDevices(s), rdmaDevice.MatchString)
		return allowsTransport(s, "tcp") && (!pinsRDMA || f.fellBackToTCP(s))
	})
}

// fellBackToTCP reports whether a worker that names RDMA devices lacks them, and has a TCP device to use instead.
func (f *Facts) fellBackToTCP(config *worker.Worker) bool {
	return f.logged(logs.MissingDevice) && slices.ContainsFunc(pinnedDevices(config), func(d string) bool { return !rdmaDevice.MatchString(d) })
}

// expectsRDMA reports whether a worker has RDMA or settings for it, and nothing shows that KV goes over TCP all the same.
func (f *Facts) expectsRDMA(config *worker.Worker) bool {
	if !allowsRDMA(config) || len(f.lanes()) > 0 || len(f.busySockets()) > 0 || f.inDefaultBand() || f.logged(logs.MissingDevice, logs.MissingTransport) {
		return false
	}
	list, _ := config.Value(ucxenv.TLS)
	return len(f.rdmaSeen()) > 0 || slices.ContainsFunc(config.Names(), rdmaVariable.MatchString) ||
		(!strings.HasPrefix(list, "^") && slices.ContainsFunc(splitList(list), isRDMATransport))
}
