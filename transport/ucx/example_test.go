package ucx_test

import (
	"context"
	"fmt"

	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/ucx"
)

// The backend goes to transport.Replay. What this prints depends on the host.
func ExampleOpen() {
	backend, info, err := ucx.Open(ucx.Options{Library: ucx.FindLibrary(context.Background()), Role: transport.Decode})
	if err != nil {
		fmt.Println("no UCX:", err)
		return
	}
	defer backend.Close()
	fmt.Println("UCX", info.Version, "from", info.Library)
}

func ExampleInfo_AtLeast() {
	fmt.Println(ucx.Info{Version: "1.20.1"}.AtLeast(1, 22))
	// Output: false
}
