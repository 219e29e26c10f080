package nixl_test

import (
	"context"
	"fmt"

	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/nixl"
)

// The backend goes to transport.Replay. What this prints depends on the host.
func ExampleOpen() {
	backend, info, err := nixl.Open(nixl.Options{Library: nixl.FindLibrary(context.Background()), Role: transport.Decode})
	if err != nil {
		fmt.Println("no NIXL:", err)
		return
	}
	defer backend.Close()
	fmt.Println(info.Library, "on UCX", info.UCX.Version)
}
