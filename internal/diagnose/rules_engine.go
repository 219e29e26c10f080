package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
)

// usesSideChannel is false where a worker is known to run something other than one of vLLM's NIXL connectors.
func usesSideChannel(s *worker.Worker) bool {
	connector := s.Option(engine.Connector)
	return cmp.Or(s.Engine, engine.VLLM) == engine.VLLM && (connector == "" || strings.Contains(connector, "nixl"))
}

func (f *Facts) mayUseSideChannel() bool {
	known := filtered(f.configs(), func(s *worker.Worker) bool {
		return s.Has(engine.Connector) || cmp.Or(s.Engine, engine.VLLM) != engine.VLLM
	})
	return len(known) == 0 || slices.ContainsFunc(known, usesSideChannel)
}

// localSideChannels gives the vLLM workers of a role that advertise a local address for their side channel.
func (f *Facts) localSideChannels(role unit.Role) []*worker.Worker {
	return filtered(f.configs(role), func(s *worker.Worker) bool {
		value, _ := s.Value(engine.SideChannelHost)
		// Dynamo sets the variable itself.
		unset := s.Unset(engine.SideChannelHost) && !strings.HasPrefix(s.Option(engine.Launcher), "dynamo")
		// AIBrix's gateway gives decode the address of the prefill pod, so it is enough to listen on all addresses.
		if value == "0.0.0.0" && s.Option(engine.ObjectKind) == "stormservice" {
			return false
		}
		return usesSideChannel(s) && (unset || slices.Contains([]string{"localhost", "127.0.0.1", "0.0.0.0", "::1"}, value))
	})
}

func (f *Facts) checkSideChannel() findingList {
	if !f.mayUseSideChannel() {
		return nil
	}
	var found findingList
	local := f.localSideChannels(unit.Prefill)
	prefillKnown := slices.ContainsFunc(f.configs(unit.Prefill), func(s *worker.Worker) bool { return s.Complete && s.Origin != worker.Log })
	if !prefillKnown {
		local = f.localSideChannels(unit.Decode)
	}
	events := f.events(engine.EngineIDMismatch, engine.SideChannelQuiet)
	if f.logged(engine.TransferFailed, engine.SideChannelQuiet) && !f.onOneHost() && !f.kvMoves() {
		events = append(events, f.events(engine.LocalRemoteHost)...)
	}
	if len(events) == 0 {
		// A file of UCX variables alone says nothing about the engine's.
		local = filtered(local, func(s *worker.Worker) bool {
			_, named := s.Variables[engine.SideChannelHost]
			_, hasPort := s.Variables[engine.SideChannelPort]
			return s.Engine == engine.VLLM && (named || hasPort || s.Has(engine.Launcher) || s.Transfers()) && !f.kvMoves() && !f.onOneHost()
		})
	}
	evidence := quoteEvents(events...)
	for _, config := range local {
		evidence = append(evidence, config.Quote(engine.SideChannelHost))
	}
	switch {
	case len(events) > 0 && len(local) > 0:
		found.add(finding.Error, evidence, "%s is unset or local, so prefill advertises localhost and decode dials its own host.", engine.SideChannelHost)
	case len(events) > 0 && prefillKnown:
		found.add(errorIf(!f.kvMoves()), evidence, "Decode does not reach the right prefill engine at the address in %s. "+
			"The address may be another worker's, the port may be closed, or prefill may have restarted.", engine.SideChannelHost)
	case len(events) > 0:
		found.add(errorIf(!f.kvMoves()), evidence, "Decode does not reach prefill's side channel, most often because %s is unset and prefill advertises localhost.", engine.SideChannelHost)
	case len(local) > 0:
		found.add(warningIf(!f.sideChannelPortsDiffer()), evidence, "%s is unset or local, which works only while prefill and decode share a host.", engine.SideChannelHost).
			verdict = "Decode cannot reach prefill's side channel from another host"
	}
	found.fixedBy("On each worker, set it to that worker's own routable address (in Kubernetes, status.podIP), and open its port, 5600 by default.",
		`export `+engine.SideChannelHost+`="$(hostname -i | cut -d' ' -f1)"`)
	for _, event := range f.events(engine.SideChannelBind) {
		found.add(finding.Error, quoted(event.At), "The side channel cannot listen: %s.", strings.ToLower(event.Value(0))).
			Fix = "Give each worker on a host its own " + engine.SideChannelPort + ", and a " + engine.SideChannelHost + " that is one of its own addresses."
	}
	return found
}

// sideChannelPortsDiffer reports whether the workers use different ports, which suggests that they share a host.
func (f *Facts) sideChannelPortsDiffer() bool {
	var ports []string
	for _, config := range filtered(f.configs(), func(s *worker.Worker) bool { return s.Complete && s.Origin != worker.Log }) {
		port, _ := config.Value(engine.SideChannelPort)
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

// valueOrDefault gives a role's value of an option, or "" if that is unknown.
func (f *Facts) valueOrDefault(option engine.Option, role unit.Role) (string, finding.Evidence) {
	if config := f.option(option, role); config != nil {
		return config.Options[option].Value, config.QuoteOption(option)
	}
	for _, config := range f.configs(role) {
		if value := engine.Of(config.Engine).Defaults[option]; value != "" && config.Lacks(option) {
			at := config.QuoteOption(option)
			at.Text += ", and defaults to " + value
			return value, at
		}
	}
	return "", finding.Evidence{}
}

func (f *Facts) conflict(option engine.Option, prefill, decode string) bool {
	ours, theirs := spellingsOfOneValue.Replace(strings.ToLower(prefill)), spellingsOfOneValue.Replace(strings.ToLower(decode))
	switch {
	case ours == theirs, ours == "", theirs == "":
		return false
	case ours == "auto", theirs == "auto":
		// "auto" is the model's own dtype. That may equal the other side's value, unless that is a quantised one.
		return option == engine.KVDType && (strings.Contains(ours+theirs, "fp8") || strings.Contains(ours+theirs, "fp4"))
	}
	return option != engine.AttentionBackend || !f.runs(engine.SGLang) // SGLang lets each role have its own
}

func sameFlag(flag string) string {
	return "Pass the same " + flag + " to both roles. Without the flag, the attention backend or the model can choose a value by itself."
}

func (f *Facts) checkEnginesMatch() findingList {
	var found findingList
	if events := f.events(engine.HashMismatch); len(events) > 0 {
		found.add(finding.Error, quoteEvents(events...),
			"The handshake fails because the prefill and decode engines are configured differently, even where the access log says 200 OK.")
	}
	for _, event := range f.events(engine.OptionMismatch) {
		found.add(finding.Error, quoteEvents(event), "SGLang refuses the pair, because the two sides differ in %s.", event.Value(0)).Fix = sameFlag(event.Value(0))
	}
	for _, option := range mustMatch {
		prefill, prefillAt := f.valueOrDefault(option, unit.Prefill)
		decode, decodeAt := f.valueOrDefault(option, unit.Decode)
		if !f.conflict(option, prefill, decode) {
			continue
		}
		differs := found.add(warningIf(!f.kvMoves()), quoted(prefillAt, decodeAt), "Prefill and decode differ in %s: %s and %s.", option, prefill, decode)
		if _, hasDefault := engine.Of(engine.SGLang).Defaults[option]; hasDefault && f.runs(engine.SGLang) {
			differs.Fix = sameFlag("--" + strings.ReplaceAll(string(option), "_", "-"))
		}
	}
	found.fixedBy("Compare the engine version, model, dtype, KV cache dtype and attention backend of both sides, and make them equal. "+
		"Different GPUs pick different attention backends by themselves, so pass the same --attention-backend to both.",
		"grep -E 'LLM engine|Detected attention backend|non-default args' prefill.log decode.log")
	if events := f.events(engine.LayoutMismatch); len(events) > 0 {
		found.add(finding.Error, quoteEvents(events...), "The two engines lay out KV differently, as hybrid models do under different tensor parallelism.").
			Fix = "Use the same tensor parallelism and block size for prefill and decode."
	}
	return found
}

// hostBuffers gives the NIXL workers that stage KV in host memory.
func (f *Facts) hostBuffers() []*worker.Worker {
	return filtered(f.configs(), func(s *worker.Worker) bool {
		connector := s.Option(engine.Connector)
		return s.Option(engine.BufferDevice) == "cpu" && s.MayHaveCUDA() && (connector == "" || strings.HasPrefix(connector, "nixl"))
	})
}

func (f *Facts) checkHostBuffer() findingList {
	var found findingList
	if f.HostMemory {
		return nil
	}
	for _, config := range f.hostBuffers() {
		found.add(finding.Warning, quoted(config.QuoteOption(engine.BufferDevice)),
			"kv_buffer_device=cpu mirrors the whole KV cache in pinned host memory. The copies to and from it are not counted as transfer time, "+
				"so transfers look fast while TTFT suffers.").Gain = "published runs with the host buffer had 5 to 75 times the TTFT, or ran out of memory"
	}
	return found.fixedBy(`Set "kv_buffer_device":"cuda" in --kv-transfer-config, and keep cuda_copy in UCX_TLS if that is set. ` +
		"Then kvtune tune finds the larger segments that make GPU memory fast over TCP.")
}
