package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
)

const connectWait = 5 * time.Second

// AgentAddresses are where an agent listens.
type AgentAddresses struct {
	Port   uint16
	Pinned []string // the addresses of the devices in the UCX_NET_DEVICES of the worker there
	Hosts  []string // the others, the likeliest first
}

func agentAddresses(port uint16, pinnedDevices []string) *AgentAddresses {
	addresses := &AgentAddresses{Port: port}
	for _, address := range agent.LikelyAddresses() {
		addresses.Hosts = append(addresses.Hosts, address.String())
	}
	for _, address := range agent.Addresses() {
		if slices.Contains(pinnedDevices, address.Device) && address.Addr.IsGlobalUnicast() {
			addresses.Pinned = append(addresses.Pinned, address.Addr.String())
		}
	}
	return addresses
}

// startingWith puts first the addresses that the platform or the user chose. A loopback one goes last:
// it is as likely to be the end of a tunnel as to mean that both ends are one host.
func (i AgentAddresses) startingWith(chosen ...netip.Addr) AgentAddresses {
	var first, last []string
	for _, address := range chosen {
		if address = address.Unmap(); address.IsGlobalUnicast() {
			first = append(first, address.String())
		} else if address.IsLoopback() {
			last = append(last, address.String())
		}
	}
	all := slices.Concat(i.Pinned, first, i.Hosts, last)
	i.Pinned, i.Hosts = nil, nil
	for _, host := range all {
		if !slices.Contains(i.Hosts, host) {
			i.Hosts = append(i.Hosts, host)
		}
	}
	return i
}

// Run does a task with the agent, straight over the network that is to be measured.
func (i AgentAddresses) Run(ctx context.Context, role unit.Role, config agent.Config, task tune.Task, progress func(string)) (*result.Result, error) {
	client, err := i.dial(ctx, role, config)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return task.Run(client, progress)
}

// dial takes the likeliest address that answers. All are tried at once, so that many behind a firewall cost one wait.
func (i AgentAddresses) dial(ctx context.Context, role unit.Role, config agent.Config) (*agent.Client, error) {
	port := strconv.Itoa(int(i.Port))
	connecting, stop := context.WithTimeout(ctx, connectWait)
	defer stop()
	answers := make([]chan error, len(i.Hosts))
	for n, host := range i.Hosts {
		answers[n] = make(chan error, 1)
		go func() { answers[n] <- tryConnect(connecting, net.JoinHostPort(host, port)) }()
	}
	var failures []string
	for n, host := range i.Hosts {
		err := <-answers[n]
		if err == nil {
			var client *agent.Client
			if client, err = agent.Dial(ctx, net.JoinHostPort(host, port), role, config); err == nil {
				return client, nil
			}
		}
		failures = append(failures, host+": "+err.Error())
	}
	return nil, finding.WithHint(
		fmt.Errorf("the agent started on %s, but %s cannot reach its port %s\n%s", role.Other(), role, port, strings.Join(failures, "\n")),
		"both ends must be on the network that KV crosses, with that port and --ports open in firewalls and network policies; HOST[:PORT] picks the address")
}

// tryConnect reports why nothing accepts a connection at address.
func tryConnect(ctx context.Context, address string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
		return nil
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return failure.Err // without the address, which the caller names
	}
	return err
}
