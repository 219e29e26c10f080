//go:build linux && !noucx

package ucx

import (
	"errors"
	"os"

	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/internal/native"
)

// Open loads the library, sets up a context as NIXL does, and registers a window. It opens no port yet.
func Open(options Options) (transport.Backend, Info, error) {
	window, err := native.NewWindow(options.GPU, options.GPUIndex)
	if err != nil {
		return nil, Info{}, err
	}
	b := &backend{Window: window, writes: options.Role == transport.Prefill}
	if err := b.attach(options.Library); err != nil {
		b.Close()
		return nil, Info{}, err
	}
	return b, b.lib.info, nil
}

// Preload makes a library load all the modules that it needs for a window, and checks that it can register that.
// It opens no port. Package nixl calls it, so that a process can give up its rights before NIXL listens.
func Preload(library string, window *native.Window) (Info, error) {
	b := &backend{Window: window}
	defer b.detach()
	if err := b.attach(library); err != nil {
		return Info{}, err
	}
	return b.lib.info, nil
}

func (b *backend) attach(library string) (err error) {
	if b.lib, err = loadLibrary(library); err != nil {
		return err
	}
	defer b.Enter()()
	if err := b.createContext(); err != nil {
		return err
	}
	params := mapParams{mask: mapFieldsAddressAndLength, address: b.Base, length: uintptr(transport.WindowSize)}
	if err := b.lib.check("ucp_mem_map", b.lib.mapMemory(b.context, &params, &b.memory)); err != nil || !b.OnGPU() {
		return err
	}
	b.lib.info.GPU = b.GPU()
	return b.confirmGPUMemory()
}

// nixlDefaults are the options that NIXL sets unless the environment does. Those for RDMA are left out.
var nixlDefaults = [][2]string{
	{"RNDV_THRESH", "inf"},
	{"MAX_RMA_RAILS", "2"},
}

func (b *backend) createContext() error {
	var config uintptr
	if err := b.lib.check("ucp_config_read", b.lib.readConfig(0, 0, &config)); err != nil {
		return err
	}
	defer b.lib.releaseConfig(config)
	defaults := nixlDefaults
	if b.lib.info.AtLeast(1, 22) {
		defaults = append([][2]string{{"RNDV_PIPELINE_ERROR_HANDLING", "y"}}, defaults...)
	}
	for _, option := range defaults {
		if _, set := os.LookupEnv("UCX_" + option[0]); !set {
			b.lib.modifyConfig(config, option[0], option[1]) // NIXL ignores a refusal too
		}
	}
	params := contextParams{mask: contextFieldFeatures | contextFieldWorkersShared, features: nixlFeatures, workersShared: 1}
	return b.lib.check("ucp_init", b.lib.initContext(1, oldestMinor, &params, config, &b.context))
}

// confirmGPUMemory refuses what NIXL refuses: UCX would read such a buffer with the CPU, and crash.
func (b *backend) confirmGPUMemory() error {
	attributes := memoryAttributes{mask: memoryFieldType}
	if err := b.lib.check("ucp_mem_query", b.lib.queryMemory(b.memory, &attributes)); err != nil {
		return err
	}
	if attributes.memoryType == memoryTypeHost {
		return errors.New("UCX takes GPU memory for host memory: it lacks its CUDA module, or libcudart does not load")
	}
	return nil
}
