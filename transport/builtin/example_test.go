package builtin_test

import (
	"fmt"

	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/builtin"
	"github.com/kvtune/kvtune/ucxenv"
)

// Open refuses what UCX refuses. The example of transport.Replay shows a whole transfer.
func ExampleOpen() {
	var network builtin.Network // used only by Serve and Connect
	_, err := builtin.Open(network, transport.Prefill, ucxenv.Set{ucxenv.TXSegSize: "1m"})
	fmt.Println(err)
	// Output: the TX segment (1 MiB) must be above 16 bytes and no larger than the RX segment (64 KiB)
}
