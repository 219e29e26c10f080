package engine

import "github.com/kvtune/kvtune/internal/unit"

// LMCache is vLLM with LMCache's connector, which has a NIXL agent of its own.
const LMCache Name = "lmcache"

var lmcache = Engine{
	Name: LMCache, Title: "LMCache", Server: VLLM, connector: "lmcache",
	Transfer: Transfer{
		Initiator: unit.Prefill, BlockSize: 256, Staging: ByBlock,
		Caveat: "LMCache's transfer is taken from its source, and was not checked against a running one: it writes a page of 256 tokens at a time.",
	},
	Messages: []Message{
		NewMessage(TransferFailed, "Failed to send data to remote peer", ""),
		// A prompt shorter than one chunk of 256 tokens may have nothing to find.
		NewMessage(NothingReceived, "LMCache hit tokens: 0", `Total tokens (?:[3-9]\d\d|\d{4,}), (?:[\w ]+: \d+, )?LMCache hit tokens: 0`),
		NewMessage(BufferFull, "Failed to allocate memory object, retrying", `Failed to allocate memory object, retrying`),
		NewMessage(KVReceived, "LMCache hit tokens: ", `LMCache hit tokens: [1-9]\d*`),
		NewMessage(UnreadError, "LMCache ERROR", `LMCache ERROR.*(?i:nixl|transfer|peer|pd_backend|receiver|sender).*`),
	},
}
