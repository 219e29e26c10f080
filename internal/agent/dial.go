package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
)

const connectWait = 5 * time.Second

// ErrBusy means that the agent is in a run with another client.
var ErrBusy = errors.New("the agent is busy with another run")

// WithPort completes HOST, [HOST], HOST:PORT or an IPv6 address to HOST:PORT.
func WithPort(host string) (string, error) {
	name, port, err := net.SplitHostPort(host)
	if err != nil {
		name, port = strings.Trim(host, "[]"), strconv.Itoa(DefaultPort)
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || strings.ContainsAny(name, "/ ") {
		return "", fmt.Errorf("%q is not HOST or HOST:PORT", host)
	}
	return net.JoinHostPort(name, port), nil
}

// Dial starts a run with the agent at HOST:PORT, with this end in the given role. The run lasts until Close or the end of ctx.
func Dial(ctx context.Context, address string, role unit.Role, config Config) (*Client, error) {
	return dial(ctx, address, hello{Role: role}, config)
}

func dial(ctx context.Context, address string, h hello, config Config) (*Client, error) {
	h.Protocol, h.Version, h.Ports = protocolVersion, config.Version, config.Ports
	dialer := net.Dialer{Timeout: connectWait, Control: clampMSS}
	dialer.SetMultipathTCP(false)
	socket, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, explainDial(address, err)
	}
	conn := tls.Client(socket, clientTLS())
	if err := config.Key.authenticateAgent(ctx, conn); err != nil {
		_ = socket.Close()
		if errors.Is(err, ErrWrongToken) {
			return nil, finding.WithHint(fmt.Errorf("%s: %w", address, err),
				"set KVTUNE_TOKEN to the token that kvtune serve printed or was given")
		}
		return nil, finding.WithHint(fmt.Errorf("%s does not answer as a kvtune agent: %w", address, err),
			"check the host and port against the line that kvtune serve printed")
	}
	control := wire.NewConn(ctx, abortingConn{conn})
	w, err := exchangeHello(control, h)
	if err != nil {
		control.Close()
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return &Client{address: address, control: control, end: endOf(conn, config.Local, h.Role, w), agent: w}, nil
}

func exchangeHello(control *wire.Conn, h hello) (welcome, error) {
	if err := wire.Send(control, h); err != nil {
		return welcome{}, err
	}
	w, err := wire.Receive[welcome](control.Context(), control)
	switch {
	case err != nil:
		return w, err
	case w.Protocol != h.Protocol:
		return w, finding.WithHint(
			fmt.Errorf("the agent (kvtune %s) speaks protocol %d, and this kvtune (%s) speaks %d", w.Version, w.Protocol, h.Version, h.Protocol),
			"run the same kvtune release on both hosts")
	case w.Busy:
		return w, finding.WithHint(ErrBusy, "it serves one run at a time; try again when that has ended")
	}
	// The agent may narrow this end's ports, never widen them.
	w.Ports, err = commonPorts(w.Ports, h.Ports)
	return w, err
}

func explainDial(address string, err error) error {
	_, unknownName := errors.AsType[*net.DNSError](err)
	netErr, isNet := errors.AsType[net.Error](err)
	switch {
	case unknownName:
		return finding.WithHint(fmt.Errorf("cannot resolve %s: %w", address, err), "use the address that kvtune serve printed")
	case errors.Is(err, syscall.ECONNREFUSED):
		return finding.WithHint(fmt.Errorf("%s: %w", address, syscall.ECONNREFUSED), "start kvtune serve on that host")
	case isNet && netErr.Timeout():
		return finding.WithHint(fmt.Errorf("%s did not answer within %s", address, connectWait),
			"check the address, and that firewalls let its port through")
	}
	return finding.WithHint(err, "use an address of the agent's that this host has a route to")
}

// DialSelf starts an agent on loopback, with a token of its own, and dials it. Close stops both.
func DialSelf(ctx context.Context, role unit.Role, config Config) (*Client, error) {
	var err error
	if config.Key, err = KeyOf(NewToken()); err != nil {
		return nil, err
	}
	// The client is this process, so there is nobody to hold to a limit.
	const maxRun = 24 * time.Hour
	server, err := Listen(ctx, "127.0.0.1:0", ServerConfig{Config: config, MaxRun: maxRun})
	if err != nil {
		return nil, err
	}
	serverCtx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(serverCtx) })
	stop := func() { cancel(); serving.Wait() }
	client, err := Dial(ctx, server.Address().String(), role, config)
	if err != nil {
		stop()
		return nil, err
	}
	client.stopAgent = stop
	return client, nil
}
