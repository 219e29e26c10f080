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
	"github.com/kvtune/kvtune/internal/unit"
)

const knockWait = 5 * time.Second

// Dial starts a run with the agent, straight over the network that is to be measured and never through ssh.
// It dials host, or if that is "", the likeliest of the agent's addresses that answers.
func (a *Agent) Dial(ctx context.Context, host string, role unit.Role, config agent.Config) (*agent.Client, error) {
	port := strconv.Itoa(int(a.invitation.Listen.Port()))
	hosts := []string{host}
	if host == "" {
		hosts = likelyHosts(a.sshAddress, a.invitation.Hosts)
	}
	// All are tried at once, so that many addresses behind a firewall cost one wait.
	knocking, stop := context.WithTimeout(ctx, knockWait)
	defer stop()
	answers := make([]chan error, len(hosts))
	for i, host := range hosts {
		answers[i] = make(chan error, 1)
		go func() { answers[i] <- knock(knocking, net.JoinHostPort(host, port)) }()
	}
	var failures []string
	for i, host := range hosts {
		err := <-answers[i]
		if err == nil {
			var client *agent.Client
			if client, err = agent.Dial(ctx, net.JoinHostPort(host, port), role, config); err == nil {
				return client, nil
			}
		}
		failures = append(failures, host+": "+err.Error())
	}
	return nil, finding.WithHint(
		fmt.Errorf("ssh started the agent, but this host cannot reach its port %s\n%s", port, strings.Join(failures, "\n")),
		"run kvtune on a node of the network that KV will cross, and open that port in firewalls; HOST[:PORT] picks the address")
}

// knock reports why nothing accepts a connection at address.
func knock(ctx context.Context, address string) error {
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

// likelyHosts starts with the address that ssh arrived on, since the user chose it. A loopback one
// goes last: it is as likely to be the end of a tunnel as to mean that both ends are one host.
func likelyHosts(sshAddress netip.Addr, invited []string) []string {
	var hosts []string
	add := func(host string) {
		if !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	if sshAddress = sshAddress.Unmap(); sshAddress.IsGlobalUnicast() {
		add(sshAddress.String())
	}
	for _, host := range invited {
		if withPort, err := netip.ParseAddrPort(host); err == nil {
			host = withPort.Addr().String()
		}
		add(host)
	}
	if sshAddress.IsLoopback() {
		add(sshAddress.String())
	}
	return hosts
}
