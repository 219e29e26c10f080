package engine

// LMCache is vLLM with LMCache's connector, which has a NIXL agent of its own.
const LMCache Name = "lmcache"

var lmcache = Engine{
	Name: LMCache, Title: "LMCache", Server: VLLM, connector: "lmcache",
	Messages: []Message{
		Says(TransferFailed, "Failed to send data to remote peer", ""),
	},
}
