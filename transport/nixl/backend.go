//go:build linux && !noucx

package nixl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/internal/native"
	"github.com/kvtune/kvtune/transport/ucx"
)

const plugin = "UCX"

type backend struct {
	*native.Window
	lib     *library
	options Options
	ranks   []*rank
	pairs   []*pair

	remoteBase uintptr
	held       atomic.Int64 // nanoseconds
	closed     chan struct{}
	running    sync.WaitGroup
}

// A pair is a rank of the end that posts, and its lists for one rank of the peer.
type pair struct {
	*rank
	peer          string
	local, remote uintptr // prepared lists
}

// metadata is what the passive end publishes.
type metadata struct {
	Agents [][]byte `json:"agents"` // by rank
	Base   uintptr  `json:"base"`
}

// Open loads NIXL, its UCX plugin and that UCX's modules, and allocates a window. It opens no port yet.
func Open(options Options) (transport.Agent, Info, error) {
	lib, err := loadLibrary(options.Library)
	if err != nil {
		return nil, Info{}, err
	}
	window, err := native.NewWindow(options.GPU, options.GPUIndex)
	if err != nil {
		return nil, Info{}, err
	}
	info := Info{Library: lib.file}
	libucp, err := lib.loadPlugin()
	if err == nil {
		info.UCX, err = ucx.Preload(libucp, window)
	}
	if err != nil {
		window.Free()
		return nil, Info{}, err
	}
	return &backend{Window: window, lib: lib, options: options, closed: make(chan struct{})}, info, nil
}

var mappedUCX = regexp.MustCompile(`(?m) (/(?:.*/)?libucp[^/\n]*\.so[.\d]*)$`)

// loadPlugin has NIXL load its UCX plugin, and gives the libucp that came with it.
func (l *library) loadPlugin() (libucp string, err error) {
	var agent, memories, params uintptr
	if err := l.createAgent("kvtune", &agentConfig{}, &agent).check("creating an agent"); err != nil {
		return "", err
	}
	defer l.destroyAgent(agent)
	if l.pluginParams(agent, plugin, &memories, &params) < 0 {
		return "", fmt.Errorf("%s cannot load its UCX plugin from the folder plugins beside it, or from %s", l.file, PluginDir)
	}
	l.destroyMemList(memories)
	l.destroyParams(params)
	maps, err := os.ReadFile("/proc/self/maps")
	if match := mappedUCX.FindSubmatch(maps); match != nil {
		return string(match[1]), nil
	}
	return "", errors.Join(fmt.Errorf("the UCX plugin of %s loads no libucp", l.file), err)
}

func (b *backend) Serve(_ context.Context, layout transport.Layout) ([]byte, error) {
	if err := b.startRanks(layout, (*rank).drain); err != nil {
		return nil, err
	}
	published := metadata{Base: b.Base}
	for _, r := range b.ranks {
		data, err := r.metadata()
		if err != nil {
			return nil, err
		}
		published.Agents = append(published.Agents, data)
	}
	return json.Marshal(published)
}

func (b *backend) Start(layout transport.Layout) error { return b.startRanks(layout, (*rank).step) }

func (b *backend) Connect(_ context.Context, address []byte, layout transport.Layout) error {
	var peer metadata
	err := json.Unmarshal(address, &peer)
	isEmpty := func(data []byte) bool { return len(data) == 0 }
	if err != nil || len(peer.Agents) == 0 || len(peer.Agents) > layout.Pairs || slices.ContainsFunc(peer.Agents, isEmpty) {
		return errors.New("the peer's NIXL metadata is malformed")
	}
	b.remoteBase = peer.Base
	defer b.Enter()()
	for i := range layout.Pairs {
		p := &pair{rank: b.ranks[i%len(b.ranks)]}
		if p.peer, err = p.loadPeer(peer.Agents[i%len(peer.Agents)]); err != nil {
			return err
		}
		b.pairs = append(b.pairs, p)
	}
	return nil
}

// startRanks gives each rank an agent, and a thread that does the engine's part.
func (b *backend) startRanks(layout transport.Layout, loop func(*rank)) error {
	defer b.Enter()()
	for i := range layout.Ranks {
		r := &rank{backend: b, wake: make(chan struct{}, 1)}
		b.ranks = append(b.ranks, r)
		if err := r.open(fmt.Sprintf("%s-%d", b.options.Role, i), layout); err != nil {
			return err
		}
		b.running.Go(func() { loop(r) })
	}
	return nil
}

func (b *backend) Prepare(spans []transport.Span) (err error) {
	for _, p := range b.pairs {
		p.releaseLists()
		const ownMemory = ""
		if p.local, err = p.prepare(ownMemory, b.Base, spans); err != nil {
			return err
		}
		if p.remote, err = p.prepare(p.peer, b.remoteBase, spans); err != nil {
			return err
		}
	}
	return nil
}

func (p *pair) releaseLists() {
	for _, list := range []*uintptr{&p.local, &p.remote} {
		if *list != 0 {
			p.lib.releasePrepared(p.agent, *list)
			*list = 0
		}
	}
}

func (b *backend) Post(batch transport.Batch) { b.pairs[batch.Pair].submit(batch) }

// Notify has nothing to do: each request carries its notification.
func (b *backend) Notify(int) {}

// Busy is not known, since NIXL's threads spin whether they have work or not.
func (b *backend) Busy() []transport.Duration { return nil }

func (b *backend) Held() transport.Duration { return transport.Duration(b.held.Load()) }

func (b *backend) Close() {
	close(b.closed)
	b.running.Wait()
	defer b.Enter()()
	for _, p := range b.pairs {
		p.releaseLists()
	}
	for _, r := range b.ranks {
		r.close()
	}
	b.Free()
}
