//go:build linux && !noucx

package ucx

import (
	"errors"
	"os"
	"unsafe"

	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/internal/window"
)

// Open loads the library, sets up a context as NIXL does, and registers a window. It opens no port yet.
func Open(options Options) (transport.Backend, Info, error) {
	b := &backend{writes: options.Role == transport.Prefill}
	if err := b.open(options); err != nil {
		b.Close()
		return nil, Info{}, err
	}
	return b, b.lib.info, nil
}

func (b *backend) open(options Options) (err error) {
	if options.GPU {
		if b.gpu, err = openGPU(options.GPUIndex); err != nil {
			return err
		}
		b.storage, b.base = b.gpu, b.gpu.window
	} else {
		host, err := window.New()
		if err != nil {
			return err
		}
		b.storage, b.base = host, uintptr(unsafe.Pointer(&host[0]))
	}
	if b.lib, err = loadLibrary(options.Library); err != nil {
		return err
	}
	defer b.gpu.enter()()
	if err := b.createContext(); err != nil {
		return err
	}
	params := mapParams{mask: mapFieldsAddressAndLength, address: b.base, length: uintptr(transport.WindowSize)}
	if err := b.lib.check("ucp_mem_map", b.lib.mapMemory(b.context, &params, &b.memory)); err != nil {
		return err
	}
	if b.gpu == nil {
		return nil
	}
	b.lib.info.GPU = b.gpu.name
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
