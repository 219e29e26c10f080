package diagnose

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSuggestedCommandsFindTheWorkersAsTheDiagnosisDid(t *testing.T) {
	commands := func(target string) (all []string) {
		for _, unchecked := range Judge(&Facts{Target: target, LinkRate: 10}).Unchecked {
			all = append(all, unchecked.Command)
		}
		return all
	}
	assert.Subset(t, commands(""), []string{
		"kvtune diagnose PREFILL_HOST ...  # with kvtune serve running there",
		"kvtune diagnose --prefill-metrics http://HOST:8000/metrics  # under load",
	})
	found := commands("--kube")
	assert.Subset(t, found, []string{"kvtune tune --kube --out kv.json  # then pass that with --from", "kvtune diagnose --kube  # under load"})
	for _, command := range found {
		assert.NotContains(t, command, "HOST")
	}
}
