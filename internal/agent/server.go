package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/kvtune/kvtune/internal/dataport"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
	"github.com/kvtune/kvtune/probe"
)

const (
	// DefaultMaxRun is how long one client may hold the agent.
	DefaultMaxRun = 10 * time.Minute
	// busyGrace lets a run that has just ended finish cleaning up before the next client is told "busy".
	busyGrace = 500 * time.Millisecond
)

// ServerConfig is how an agent behaves.
type ServerConfig struct {
	Config
	MaxRun time.Duration
	Once   bool         // stop after the first run
	Events func(string) // told when a run starts and ends, if not nil
	Follow Follower     // nil outside a fleet
}

// A Server is the agent. It serves one run at a time.
type Server struct {
	config   ServerConfig
	tls      *tls.Config
	listener net.Listener
	slot     chan struct{}
}

// Listen opens the agent's port.
func Listen(ctx context.Context, address string, config ServerConfig) (*Server, error) {
	tlsConfig, err := agentTLS()
	if err != nil {
		return nil, err
	}
	listenConfig := net.ListenConfig{Control: clampMSS}
	listenConfig.SetMultipathTCP(false) // an MPTCP socket refuses a segment size
	listener, err := listenConfig.Listen(ctx, "tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		err = finding.WithHint(err, "another agent may be running; stop it, or choose a port with --listen")
	}
	if err != nil {
		return nil, err
	}
	if config.Events == nil {
		config.Events = func(event string) { logrus.Debug(event) }
	}
	return &Server{config: config, tls: tlsConfig, listener: listener, slot: make(chan struct{}, 1)}, nil
}

// Address is where the agent listens.
func (s *Server) Address() netip.AddrPort { return dataport.AddrPort(s.listener.Addr()) }

// Hosts lists the ways to name the agent on another node's command line, the likeliest first. It is never empty.
func (s *Server) Hosts() (hosts []string) {
	listening := s.Address()
	addresses := []netip.Addr{listening.Addr()}
	if listening.Addr().IsUnspecified() {
		addresses = LikelyAddresses()
	}
	for _, address := range addresses {
		host := address.String()
		if listening.Port() != DefaultPort {
			host = netip.AddrPortFrom(address, listening.Port()).String()
		}
		hosts = append(hosts, host)
	}
	return hosts
}

// Serve runs until ctx ends, or with Once until one run has. It closes the port, and leaves no process.
func (s *Server) Serve(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { _ = s.listener.Close() })
	_ = dataport.AcceptLoop(ctx, s.listener, func(socket *net.TCPConn, admit func() bool) {
		defer func() { _ = socket.Close() }()
		conn := tls.Server(socket, s.tls)
		if err := s.config.Key.authenticateClient(ctx, conn); err != nil || !admit() {
			logrus.Debugf("turned away %s: %v", socket.RemoteAddr(), err)
			return
		}
		if s.serveClient(ctx, conn) && s.config.Once {
			stop()
		}
	})
}

// serveClient serves an authenticated client, and reports whether it had a run.
func (s *Server) serveClient(ctx context.Context, conn *tls.Conn) bool {
	ctx, cancel := context.WithTimeoutCause(ctx, s.config.MaxRun, fmt.Errorf("the run reached the limit of %s", s.config.MaxRun))
	defer cancel()
	control := wire.NewConn(ctx, abortingConn{conn})
	defer control.Close()
	ctx = control.Context()

	h, w, err := s.greet(ctx, control)
	if err != nil {
		s.config.Events(fmt.Sprintf("turned away %s: %v", conn.RemoteAddr(), err))
		linger(ctx)
		return false
	}
	end := endOf(conn, s.config.Local, h.Role.Other(), w)
	w.Device = end.Device
	if h.Leads {
		if wire.Send(control, w) == nil {
			s.config.Follow(control, end)
		}
		return false
	}
	s.config.Events(fmt.Sprintf("run from %s started, with this host as %s", end.Network.Peer, end.Role))
	if err = wire.Send(control, w); err == nil {
		err = serveRequests(ctx, control, end)
	}
	<-s.slot
	if err != nil {
		s.config.Events(fmt.Sprintf("run from %s stopped: %v", end.Network.Peer, err))
		_ = wire.SendError(control, err)
		linger(ctx)
	} else {
		s.config.Events(fmt.Sprintf("run from %s done", end.Network.Peer))
	}
	return true
}

// linger gives the client time to read a last message and hang up. Closing first could send a reset, which discards that
// message.
func linger(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(time.Second):
	}
}

// greet reads the client's hello and reserves the agent for its run, or tells the client why it cannot.
func (s *Server) greet(ctx context.Context, control *wire.Conn) (hello, welcome, error) {
	w := welcome{Protocol: protocolVersion, Version: s.config.Version}
	helloCtx, cancel := context.WithTimeout(ctx, handshakeWait)
	defer cancel()
	h, err := wire.Receive[hello](helloCtx, control)
	if err != nil || h.Protocol != protocolVersion {
		_ = wire.Send(control, w)
		return h, w, cmp.Or(err, fmt.Errorf("it speaks protocol %d, and this agent %d", h.Protocol, protocolVersion))
	}
	if h.Role, err = unit.ParseRole(string(h.Role)); err == nil {
		w.Ports, err = commonPorts(h.Ports, s.config.Ports)
	}
	if h.Leads && s.config.Follow == nil {
		err = errNoFleet
	}
	if err != nil {
		_ = wire.SendError(control, err)
		return h, w, err
	}
	if h.Leads {
		return h, w, nil
	}
	select {
	case s.slot <- struct{}{}:
	case <-time.After(busyGrace):
		w.Busy = true
		_ = wire.Send(control, w)
		return h, w, ErrBusy
	}
	w.Credential, w.MaxRun, w.MaxMemory = dataport.NewCredential(), unit.Duration(s.config.MaxRun), s.config.Local.MaxMemory
	w.Multipath = s.config.Local.Multipath.Offer
	return h, w, nil
}

func serveRequests(ctx context.Context, control *wire.Conn, end trial.End) error {
	for {
		r, err := wire.Receive[request](ctx, control)
		switch {
		case err != nil:
		case r.Probe:
			err = probe.Respond(ctx, probeSession(end, control))
		case r.Survey != nil:
			err = wire.Send(control, end.Survey(ctx, *r.Survey))
		case r.Trial != nil:
			_, err = end.Run(ctx, control, *r.Trial)
			if _, failed := errors.AsType[*trial.Failure](err); failed {
				err = nil // the client has it too, and decides what comes next
			}
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}
