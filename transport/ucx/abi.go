//go:build linux && !noucx

package ucx

// The layouts and numbers of UCX's ABI on 64-bit Linux. Each parameter struct starts with a mask of the fields
// that are set, and later versions only append, so one layout serves all. Padding covers the fields not used here.

type contextParams struct {
	mask, features uint64
	_              [32]byte
	workersShared  int32
	_              [76]byte
}

const (
	contextFieldFeatures      = 1 << 0
	contextFieldWorkersShared = 1 << 5
	// RMA, AMO32, AMO64, WAKEUP and AM: what NIXL asks for when it has a progress thread.
	nixlFeatures = 0x5e
)

type workerParams struct {
	mask       uint64
	threadMode int32
	_          [244]byte
}

const (
	workerFieldThreadMode = 1 << 0
	threadModeMulti       = 2
)

type endpointParams struct {
	mask         uint64
	address      *byte
	errorMode    int32
	errorHandler uintptr
	_            [96]byte
}

const (
	endpointFieldsAddressAndErrors = 0x7
	errorModePeer                  = 1
)

type mapParams struct {
	mask            uint64
	address, length uintptr
	_               [40]byte
}

const mapFieldsAddressAndLength = 0x3

type memoryAttributes struct {
	mask       uint64
	_          [16]byte
	memoryType int32
	_          [36]byte
}

const (
	memoryFieldType = 1 << 2
	memoryTypeHost  = 0
)

type requestParams struct {
	mask, flags uint32
	_           [56]byte
	memory      uintptr
	_           [56]byte
}

const (
	requestFieldFlags  = 1 << 4
	requestFieldMemory = 1 << 8
	requestMultiSend   = 1 << 19
	activeMessageEager = 1 << 1
)

type handlerParams struct {
	mask     uint64
	id       uint32
	_        uint32
	callback uintptr
	_        [40]byte
}

const handlerFieldsIDAndCallback = 0x5

// A status is ucs_status_t, which is one signed byte.
type status int8

const (
	statusOK         status = 0
	statusInProgress status = 1
)

// failureOf gives the error that a request pointer encodes: errors are the last hundred addresses.
func failureOf(request uintptr) (status, bool) {
	const lowestStatus = -100
	return status(request), int64(request) < 0 && int64(request) >= lowestStatus
}
