package fleet

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type variables map[string]string

func (v variables) get(name string) string { return v[name] }

func TestNewRoster(t *testing.T) {
	for name, c := range map[string]struct {
		hosts, rank string
		env         variables
		addresses   []string
		wantRank    int
		refusal     string
	}{
		"dstack":            {env: variables{dstackHosts: "10.0.0.1\r\n10.0.0.2\n", dstackRank: "1"}, addresses: []string{"10.0.0.1:9", "10.0.0.2:9"}, wantRank: 1},
		"empty lines count": {env: variables{dstackHosts: "\na\n\nb\n", dstackRank: "3", "DSTACK_NODES_NUM": "5"}, addresses: []string{"", "a:9", "", "b:9", ""}, wantRank: 3},
		"flags win":         {hosts: "a:1, fd00::1,[fd00::2]", rank: "0", env: variables{dstackHosts: "x\ny", dstackRank: "1"}, addresses: []string{"a:1", "[fd00::1]:9", "[fd00::2]:9"}},
		"an indexed Job":    {hosts: "j-0.j,j-1.j", env: variables{kubernetesIndex: "1"}, addresses: []string{"j-0.j:9", "j-1.j:9"}, wantRank: 1},
		"no job":            {refusal: "DSTACK_NODES_IPS is not set"},
		"a service replica": {env: variables{dstackHosts: "a", dstackRank: "0"}, refusal: "one node"},
		"no rank":           {hosts: "a,b", refusal: "no rank"},
		"rank past the end": {hosts: "a,b", rank: "2", refusal: "from 0 to 1"},
		"a host twice":      {hosts: "a,a:9", rank: "0", refusal: "both a:9"},
		"an address":        {hosts: "a,http://b", rank: "0", refusal: "not HOST"},
		"too many":          {env: variables{dstackHosts: "a", dstackRank: "0", "DSTACK_NODES_NUM": "99999999999"}, refusal: "limit"},
	} {
		t.Run(name, func(t *testing.T) {
			roster, err := NewRoster(c.hosts, c.rank, 9, c.env.get)
			if c.refusal != "" {
				require.ErrorContains(t, err, c.refusal)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, c.addresses, roster.addresses)
			assert.Equal(t, c.wantRank, roster.Rank)
		})
	}
}

func TestParseRanks(t *testing.T) {
	ranks, err := ParseRanks("5, 1-3,2")
	require.NoError(t, err)
	assert.Equal(t, []int{1, 2, 3, 5}, ranks)
	for _, text := range []string{"", "-1", "3-1", "1,,2", "a", "0-9999999999"} {
		_, err := ParseRanks(text)
		assert.Error(t, err, text)
	}
}

func TestAssignRoles(t *testing.T) {
	router, noGPUs := []bool{true, false, false, false, false}, make([]bool, 3)
	assert.Equal(t, Roles{Prefill: []int{1, 2}, Decode: []int{3, 4}}, assignRoles(Roles{}, router))
	assert.Equal(t, Roles{Prefill: []int{0}, Decode: []int{1, 2}}, assignRoles(Roles{}, noGPUs))
	assert.Equal(t, Roles{Prefill: []int{2}, Decode: []int{1, 3, 4}}, assignRoles(Roles{Prefill: []int{2}}, router))
	assert.Equal(t, Roles{Prefill: []int{0}, Decode: []int{1}}, assignRoles(Roles{}, []bool{true, false}), "one GPU makes no pair")
	named := Roles{Prefill: []int{0}, Decode: []int{4}}
	assert.Equal(t, named, assignRoles(named, router))
}
