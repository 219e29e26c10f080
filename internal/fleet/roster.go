// Package fleet calibrates the nodes of a multi-node job. Every node runs an agent. Rank 0 connects to all of them,
// itself included, and orders each decode node to measure against one prefill node or several.
package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

// MaxNodes bounds the connections that rank 0 holds, and the size of the pair matrix.
const MaxNodes = 256

// The variables that orchestrators set.
const (
	dstackHosts     = "DSTACK_NODES_IPS"
	dstackRank      = "DSTACK_NODE_RANK"
	dstackRunID     = "DSTACK_RUN_ID"
	kubernetesIndex = "JOB_COMPLETION_INDEX"
	// runIDVariable names a run where dstack does not.
	runIDVariable = "KVTUNE_RUN_ID"
)

// Getenv reads a variable, as os.Getenv does.
type Getenv func(name string) string

// RunID is what all nodes of this run, and those of no other, have in common. It is "" if there is no such thing.
func RunID(getenv Getenv) string {
	return strings.TrimSpace(cmp.Or(getenv(dstackRunID), getenv(runIDVariable)))
}

// A Roster is the nodes of a job, and which of them this is.
type Roster struct {
	Hosts []string // by rank, as given; "" for a node that has no address
	Rank  int

	addresses []string // the same as HOST:PORT
}

// NewRoster reads the flags' values, and the orchestrator's variables for those that are "".
// Agents listen on port, unless a host names its own.
func NewRoster(hosts, rank string, port int, getenv Getenv) (Roster, error) {
	r := Roster{Hosts: splitHosts(hosts)}
	if hosts == "" {
		r.Hosts = splitDstackHosts(getenv(dstackHosts))
	}
	rank = strings.TrimSpace(cmp.Or(rank, getenv(dstackRank), getenv(kubernetesIndex)))
	var rankErr error
	r.Rank, rankErr = strconv.Atoi(rank)
	// The last node's empty line looks like the end of the list.
	if hosts == "" && len(r.Hosts) > 0 {
		count, _ := strconv.Atoi(getenv("DSTACK_NODES_NUM")) // zero where it is not set
		r.Hosts = append(r.Hosts, make([]string, max(0, min(count, MaxNodes+1)-len(r.Hosts)))...)
	}
	switch {
	case len(r.Hosts) == 0:
		return r, finding.WithHint(errors.New("found no other nodes: "+dstackHosts+" is not set"),
			"run this in a dstack task with nodes: 2 or more (kvtune fleet init writes one), or give --hosts and --rank")
	case len(r.Hosts) == 1:
		return r, finding.WithHint(errors.New("the job has one node, and a fleet needs two or more"),
			"a dstack service replica sees only itself, so use a task; kvtune tune measures one host alone")
	case len(r.Hosts) > MaxNodes:
		return r, fmt.Errorf("the job has more nodes than the limit of %d", MaxNodes)
	case rank == "":
		return r, finding.WithHint(fmt.Errorf("this node has no rank: neither %s nor %s is set", dstackRank, kubernetesIndex),
			"give --rank, this node's place among the hosts, from 0")
	case rankErr != nil || r.Rank < 0 || r.Rank >= len(r.Hosts):
		return r, fmt.Errorf("the rank must be from 0 to %d, not %.20q", len(r.Hosts)-1, rank)
	}
	return r, r.resolve(port)
}

func splitHosts(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// splitDstackHosts keeps empty lines, since each is a node without an internal address and holds a rank.
func splitDstackHosts(list string) []string {
	var hosts []string
	for line := range strings.Lines(strings.TrimRightFunc(list, unicode.IsSpace)) {
		onLine := splitHosts(line)
		if len(onLine) == 0 {
			onLine = []string{""}
		}
		hosts = append(hosts, onLine...)
	}
	return hosts
}

func (r *Roster) resolve(port int) error {
	r.addresses = make([]string, len(r.Hosts))
	for rank, host := range r.Hosts {
		if host == "" {
			continue
		}
		if _, _, err := net.SplitHostPort(host); err != nil {
			host = net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(port))
		}
		address, err := agent.WithPort(host)
		if err != nil {
			return err
		}
		if twin := slices.Index(r.addresses, address); twin >= 0 {
			return finding.WithHint(fmt.Errorf("ranks %d and %d are both %s", twin, rank, address),
				"list each node once; two ranks on one host need a port each, as HOST:PORT")
		}
		r.addresses[rank] = address
	}
	return nil
}

// Roles are the ranks that the user named. A nil list is left to kvtune.
type Roles = unit.PerRole[[]int]

// ParseRanks reads ranks and ranges, such as 1,3-5.
func ParseRanks(text string) ([]int, error) {
	var ranks []int
	for part := range strings.SplitSeq(text, ",") {
		lowText, highText, isRange := strings.Cut(strings.TrimSpace(part), "-")
		if !isRange {
			highText = lowText
		}
		low, lowErr := strconv.Atoi(lowText)
		high, highErr := strconv.Atoi(highText)
		if lowErr != nil || highErr != nil || low > high || high >= MaxNodes {
			return nil, fmt.Errorf("want ranks from 0 to %d, such as 1,2 or 1-4", MaxNodes-1)
		}
		for rank := low; rank <= high; rank++ {
			ranks = append(ranks, rank)
		}
		ranks = slices.Compact(slices.Sorted(slices.Values(ranks)))
	}
	return ranks, nil
}

// CheckRoles refuses named ranks that do not fit a job of that many nodes.
func CheckRoles(named Roles, nodes int) error {
	for _, role := range unit.Roles() {
		ranks := *named.Of(role)
		for _, rank := range ranks {
			switch {
			case rank >= nodes:
				return fmt.Errorf("--%s names rank %d, and the last rank is %d", role, rank, nodes-1)
			case slices.Contains(*named.Of(role.Other()), rank):
				return fmt.Errorf("rank %d is named as both prefill and decode", rank)
			}
		}
		if len(ranks) == nodes {
			return fmt.Errorf("--%s names every rank, which leaves none for %s", role, role.Other())
		}
	}
	return nil
}

// assignRoles completes what the user named. Nodes that lack a GPU are taken for routers, if enough others are left.
// With nothing named, the first half of the workers is prefill.
func assignRoles(named Roles, lacksGPU []bool) Roles {
	var unnamed []int
	for rank := range lacksGPU {
		if !slices.Contains(named.Prefill, rank) && !slices.Contains(named.Decode, rank) {
			unnamed = append(unnamed, rank)
		}
	}
	workers := func(fewest int) []int {
		if withGPU := slices.DeleteFunc(slices.Clone(unnamed), func(rank int) bool { return lacksGPU[rank] }); len(withGPU) >= fewest {
			return withGPU
		}
		return unnamed
	}
	switch {
	case named.Prefill == nil && named.Decode == nil:
		all := workers(2)
		return Roles{Prefill: all[:len(all)/2], Decode: all[len(all)/2:]}
	case named.Prefill == nil:
		named.Prefill = workers(1)
	case named.Decode == nil:
		named.Decode = workers(1)
	}
	return named
}
