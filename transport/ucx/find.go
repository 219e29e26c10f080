package ucx

import (
	"cmp"
	"context"

	"github.com/kvtune/kvtune/transport/internal/wheel"
)

// systemLibrary is the name under which the dynamic loader finds an installed UCX.
const systemLibrary = "libucp.so.0"

// FindLibrary names the libucp that an engine on this host would load: the one in the NIXL wheel of
// its Python, else the system's. Whether that exists shows when it is opened.
func FindLibrary(ctx context.Context) string {
	return cmp.Or(wheel.Find(ctx, "NAME.libs/libucp*.so*"), systemLibrary)
}
