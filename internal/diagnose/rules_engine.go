package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
)

// localSideChannels gives the vLLM workers of a role that tell their peers to come to localhost.
func (f *Facts) localSideChannels(role unit.Role) []*worker.Worker {
	return filtered(f.sheets(role), func(s *worker.Worker) bool {
		value, _ := s.Value(engine.SideChannelHost)
		// Dynamo sets the variable itself.
		unset := s.Unset(engine.SideChannelHost) && !strings.HasPrefix(s.Option(engine.Launcher), "dynamo")
		usesIt := s.Variant() != engine.LMCache && !s.Backend().IgnoresUCX() && cmp.Or(s.Engine, engine.VLLM) == engine.VLLM
		// AIBrix's gateway gives decode the address of the prefill pod, so it is enough to listen on all addresses.
		if value == "0.0.0.0" && s.Option(engine.ObjectKind) == "stormservice" {
			return false
		}
		return usesIt && (unset || slices.Contains([]string{"localhost", "127.0.0.1", "0.0.0.0", "::1"}, value))
	})
}

func (f *Facts) checkSideChannel() []finding.Finding {
	var found findingList
	local := f.localSideChannels(unit.Prefill)
	prefillKnown := slices.ContainsFunc(f.sheets(unit.Prefill), func(s *worker.Worker) bool { return s.Complete && s.Origin != worker.Log })
	if !prefillKnown {
		local = f.localSideChannels(unit.Decode)
	}
	events := f.events(engine.EngineIDMismatch, engine.SideChannelQuiet)
	if f.logged(engine.TransferFailed, engine.SideChannelQuiet) && !f.onOneHost() && !f.works() {
		events = append(events, f.events(engine.LocalRemoteHost)...)
	}
	if len(events) == 0 {
		// A file of UCX variables alone says nothing about the engine's.
		local = filtered(local, func(s *worker.Worker) bool {
			_, named := s.Variables[engine.SideChannelHost]
			_, hasPort := s.Variables[engine.SideChannelPort]
			return s.Engine == engine.VLLM && (named || hasPort || s.Has(engine.Launcher) || s.Transfers()) && !f.works() && !f.onOneHost()
		})
	}
	evidence := quoteEvents(events...)
	for _, sheet := range local {
		evidence = append(evidence, sheet.Quote(engine.SideChannelHost))
	}
	switch {
	case len(events) > 0 && len(local) > 0:
		found.add(finding.Error, evidence, "%s is unset or local, so prefill advertises localhost and decode dials its own host.", engine.SideChannelHost)
	case len(events) > 0 && prefillKnown:
		found.add(errorIf(!f.works()), evidence, "Decode does not reach the right prefill engine at the address in %s. "+
			"The address may be another worker's, the port may be closed, or prefill may have restarted.", engine.SideChannelHost)
	case len(events) > 0:
		found.add(errorIf(!f.works()), evidence, "Decode does not reach prefill's side channel, most often because %s is unset and prefill advertises localhost.", engine.SideChannelHost)
	case len(local) > 0:
		found.add(warningIf(!f.sideChannelPortsDiffer()), evidence, "%s is unset or local, which works only while prefill and decode share a host.", engine.SideChannelHost)
	}
	found.fixedBy("On each worker, set it to that worker's own routable address (in Kubernetes, status.podIP), and open its port, 5600 by default.",
		`export `+engine.SideChannelHost+`="$(hostname -i | cut -d' ' -f1)"`)
	for _, event := range f.events(engine.SideChannelBind) {
		found.add(finding.Error, quoted(event.At), "The side channel cannot listen: %s.", strings.ToLower(event.Value(0))).
			Fix = "Give each worker on a host its own " + engine.SideChannelPort + ", and a " + engine.SideChannelHost + " that is one of its own addresses."
	}
	return found
}

// sideChannelPortsDiffer is how workers that share a host are set up.
func (f *Facts) sideChannelPortsDiffer() bool {
	var ports []string
	for _, sheet := range filtered(f.sheets(), func(s *worker.Worker) bool { return s.Complete && s.Origin != worker.Log }) {
		port, _ := sheet.Value(engine.SideChannelPort)
		ports = appendNew(ports, cmp.Or(port, "5600"))
	}
	return len(ports) > 1
}

// mustMatch lists the options in which the two roles have to agree.
var mustMatch = []engine.Option{
	engine.Version, engine.AttentionBackend, engine.DType, engine.KVDType, engine.Connector, engine.TransferBackend, engine.PageSize,
}

// spellingsOfOneValue are replaced before two options are compared.
var spellingsOfOneValue = strings.NewReplacer("nixlpullconnector", "nixlconnector", "mooncake_tcp", "mooncake", "fp8_e4m3", "fp8", "torch.", "")

func (f *Facts) checkEnginesMatch() []finding.Finding {
	var found findingList
	if events := f.events(engine.HashMismatch); len(events) > 0 {
		found.add(finding.Error, quoteEvents(events...),
			"The handshake fails because the prefill and decode engines are configured differently, even where the access log says 200 OK.")
	}
	for _, option := range mustMatch {
		prefill, decode := f.option(option, unit.Prefill), f.option(option, unit.Decode)
		if prefill == nil || decode == nil {
			continue
		}
		ours, theirs := spellingsOfOneValue.Replace(prefill.Option(option)), spellingsOfOneValue.Replace(decode.Option(option))
		// SGLang lets each role have its own attention backend, and "auto" may come to the same as the other side's value.
		if ours == theirs || slices.Contains([]string{ours, theirs}, "auto") || (option == engine.AttentionBackend && f.runs(engine.SGLang)) {
			continue
		}
		found.add(warningIf(!f.works()), quoted(prefill.QuoteOption(option), decode.QuoteOption(option)),
			"Prefill and decode differ in %s: %s and %s.", option, prefill.Options[option].Value, decode.Options[option].Value)
	}
	found.fixedBy("Compare the engine version, model, dtype, KV cache dtype and attention backend of both sides, and make them equal. "+
		"Different GPUs pick different attention backends by themselves, so pass the same --attention-backend to both.",
		"grep -E 'LLM engine|Detected attention backend|non-default args' prefill.log decode.log")
	if events := f.events(engine.LayoutMismatch); len(events) > 0 {
		found.add(finding.Error, quoteEvents(events...), "The two engines lay out KV differently, as hybrid models do under different tensor parallelism.").
			Fix = "Use the same tensor parallelism for prefill and decode."
	}
	return found
}

// hostBuffers gives the NIXL workers that stage KV in host memory.
func (f *Facts) hostBuffers() []*worker.Worker {
	return filtered(f.sheets(), func(s *worker.Worker) bool {
		connector := s.Option(engine.Connector)
		return s.Option(engine.BufferDevice) == "cpu" && s.MayHaveCUDA() && (connector == "" || strings.HasPrefix(connector, "nixl"))
	})
}

func (f *Facts) checkHostBuffer() []finding.Finding {
	var found findingList
	for _, sheet := range f.hostBuffers() {
		found.add(warningIf(!f.HostMemory), quoted(sheet.QuoteOption(engine.BufferDevice)),
			"kv_buffer_device=cpu mirrors the whole KV cache in pinned host memory. The copies to and from it are not counted as transfer time, "+
				"so transfers look fast while TTFT suffers.").Gain = "published runs with the host buffer had 5 to 75 times the TTFT, or ran out of memory"
	}
	return found.fixedBy(`Set "kv_buffer_device":"cuda" in --kv-transfer-config, and keep cuda_copy in UCX_TLS if that is set. ` +
		"Then kvtune tune finds the larger segments that make GPU memory fast over TCP.")
}

// A backendSeen is a way of moving KV other than UCX.
type backendSeen struct {
	name engine.Backend
	at   finding.Evidence
}

// otherBackends is empty unless KV is known to move without UCX.
func (f *Facts) otherBackends() []backendSeen {
	var seen []backendSeen
	usesUCX := f.logged(engine.UCXBackend, logs.Lanes)
	// Only NIXL reports a post time.
	usesNIXL := slices.ContainsFunc(f.transfers(), func(t traffic.Transfers) bool { return t.Post > 0 })
	for _, sheet := range f.sheets() {
		if backend := sheet.Backend(); backend.IgnoresUCX() {
			seen = append(seen, backendSeen{backend, sheet.QuoteBackend()})
		} else if backend != "" {
			usesNIXL = true
		}
	}
	for _, event := range f.events(engine.OtherBackend, engine.UsesMooncake) {
		// Mooncake also serves as a cache beside a transfer over UCX.
		if !usesUCX && (!usesNIXL || event.Kind == engine.OtherBackend) {
			seen = append(seen, backendSeen{cmp.Or(engine.Backend(event.Value(0)), engine.Mooncake), event.At})
		}
	}
	return seen
}

// backendInDoubt reports an SGLang of which nothing shows that it left its default backend.
func (f *Facts) backendInDoubt() bool {
	usesNIXL := func(sheet *worker.Worker) bool {
		return sheet.Backend() == engine.NIXL || sheet.Origin == worker.Log && len(sheet.Variables) > 0
	}
	return f.runs(engine.SGLang) && !f.logged(engine.UCXBackend, logs.Lanes) && !slices.ContainsFunc(f.sheets(), usesNIXL) &&
		!slices.ContainsFunc(f.processes(), func(p process.Snapshot) bool { return p.Library != "" })
}

func (f *Facts) howToSwitch() string {
	var ways []string
	for _, e := range engine.All() {
		if f.runs(e.Name) {
			return e.ToNIXL
		} else if e.ToNIXL != "" {
			ways = append(ways, "in "+e.Title+", "+e.ToNIXL)
		}
	}
	return strings.Join(ways, "; ")
}

func (f *Facts) checkBackend() []finding.Finding {
	var found findingList
	var ignored []finding.Evidence
	for _, sheet := range f.sheets() {
		for _, name := range sheet.Names() {
			if strings.HasPrefix(name, "UCX_") && !buildVariable.MatchString(name) {
				ignored = append(ignored, sheet.Quote(name))
			}
		}
	}
	_, waits := f.waitsForKV()
	for _, backend := range f.otherBackends() {
		other := found.add(warningIf(waits || len(ignored) > 0 || (backend.name == engine.Mooncake && !f.works())), append(quoted(backend.at), ignored...),
			"KV moves through %s, which ignores every UCX_* variable.", backend.name)
		other.Fix = "Tune that backend by its own means, or move to NIXL's UCX backend, which kvtune can measure."
		if backend.name == engine.Mooncake {
			other.Fix = "Move to NIXL, which kvtune can measure: " + f.howToSwitch() + ". Or, over TCP, have Mooncake reuse its connections, and in SGLang use --page-size 64."
			other.Commands = []string{"export MC_TCP_ENABLE_CONNECTION_POOL=1"}
			other.Gain = "uncertain: 96 became 119 tokens/s in one published run, which was within its noise"
		}
	}
	return found
}
