//go:build linux && !noucx

package nixl

import (
	"cmp"
	"slices"
	"strconv"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/kvtune/kvtune/transport"
)

// notification stands for the request id that an engine sends.
const notification = "cmpl-00000000-0000-0000-0000-000000000000:1"

// A rank is one NIXL agent. The engines have one in each worker process.
type rank struct {
	*backend
	agent     uintptr
	notifying uintptr // the options of a request

	mu     sync.Mutex
	queued []transport.Batch
	wake   chan struct{}
}

// memory is NIXL's kind for the window. Both ends name device 0 to it, as each sees one GPU; UCX finds the real one by the address.
func (b *backend) memory() int32 {
	if b.OnGPU() {
		return memoryGPU
	}
	return memoryHost
}

// open creates the agent and its UCX backend, which listens, and registers the window.
func (r *rank) open(name string, layout transport.Layout) error {
	l, config := r.lib, agentConfig{progressThread: true, syncMode: syncRW}
	if layout.Engine.Traits().StrictSync {
		config.syncMode = syncStrict
	}
	var params, backend, regions uintptr
	err := cmp.Or(
		l.createAgent(name, &config, &r.agent).check("creating an agent"),
		l.createOptions(&r.notifying).check("allocating"),
		l.createParams(&params).check("allocating"),
		l.createRegList(r.memory(), &regions).check("allocating"))
	defer l.destroyParams(params)
	defer l.destroyRegList(regions)
	if err != nil {
		return err
	}
	l.setNotification(r.notifying, notification, len(notification))
	l.wantNotifying(r.notifying, true)
	l.addParam(params, "num_threads", strconv.Itoa(layout.Pool.NumThreads))
	l.addParam(params, "split_batch_size", strconv.Itoa(layout.Pool.SplitBatchSize))
	if err := l.createBackend(r.agent, plugin, params, &backend).check("starting its UCX backend"); err != nil {
		return err
	}
	l.destroyBackend(backend) // only the handle
	l.addRegion(regions, r.Base, uintptr(transport.WindowSize), 0, 0, 0)
	return l.register(r.agent, regions, 0).check("registering memory")
}

func (r *rank) close() {
	r.lib.destroyOptions(r.notifying)
	r.lib.destroyAgent(r.agent)
}

func (r *rank) metadata() ([]byte, error) {
	var (
		data   *byte
		length uintptr
	)
	if err := r.lib.localMetadata(r.agent, &data, &length).check("packing its metadata"); err != nil {
		return nil, err
	}
	defer r.lib.free(data)
	return slices.Clone(unsafe.Slice(data, length)), nil
}

// loadPeer loads the metadata of a rank of the peer, and gives that agent's name.
func (r *rank) loadPeer(metadata []byte) (string, error) {
	var name *byte
	if err := r.lib.loadMetadata(r.agent, metadata, len(metadata), &name).check("connecting to the peer"); err != nil {
		return "", err
	}
	defer r.lib.free(name)
	return unix.BytePtrToString(name), nil
}

// prepare makes a list from which requests pick descriptors by index.
func (r *rank) prepare(owner string, base uintptr, spans []transport.Span) (prepared uintptr, err error) {
	var list uintptr
	if err := r.lib.createList(r.memory(), &list).check("allocating"); err != nil {
		return 0, err
	}
	defer r.lib.destroyList(list)
	for _, span := range spans {
		if s, _, _ := purego.SyscallN(r.lib.addDescriptor, list, base+uintptr(span.Offset), uintptr(span.Size), 0); status(s) < 0 {
			return 0, status(s).check("allocating")
		}
	}
	if err := r.lib.prepareList(r.agent, owner, list, &prepared, 0).check("preparing descriptors"); err != nil {
		return 0, err
	}
	return prepared, nil
}
