package testenv

import (
	"slices"
	"testing"

	"github.com/prometheus/procfs"
)

// Children lists the processes whose parent is pid, those not yet waited for included.
func Children(tb testing.TB, pid int) []procfs.Proc {
	tb.Helper()
	all, err := procfs.AllProcs()
	if err != nil {
		tb.Errorf("listing processes: %v", err)
	}
	return slices.DeleteFunc(all, func(p procfs.Proc) bool {
		stat, err := p.Stat()
		return err != nil || stat.PPID != pid
	})
}
