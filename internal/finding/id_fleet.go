package finding

// The findings that only kvtune fleet gives.
const (
	NodeDead       ID = "node-dead"
	PairFailed     ID = "pair-failed"
	SlowNode       ID = "slow-node"
	SlowLink       ID = "slow-link"
	NodesDiffer    ID = "nodes-differ"
	PickNotGeneral ID = "pick-not-general"
)
