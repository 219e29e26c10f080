package confine

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel's seccomp_notif and seccomp_notif_resp.
type (
	seccompNotif struct {
		id        uint64
		_         [24]byte // the thread, and which call it made from where
		arguments [6]uint64
	}
	seccompNotifResp struct {
		id    uint64
		_     int64
		errno int32 // negated
		flags uint32
	}
)

// beforeEachCall receives each system call that seccomp has suspended, runs prepare on its socket, and lets the call
// continue. If prepare fails, so does the call.
func beforeEachCall(calls uintptr, prepare func(socket int) error) {
	for {
		var call seccompNotif
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, calls, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno {
		case 0:
		case unix.EINTR, unix.ENOENT:
			continue
		default:
			_ = unix.Close(int(calls)) // from now on every listen fails
			return
		}
		answer := seccompNotifResp{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		if prepare(int(call.arguments[0])) != nil {
			answer = seccompNotifResp{id: call.id, errno: -int32(unix.EPERM)}
		}
		// If a signal has taken the caller away meanwhile, it calls again.
		for errno := unix.EINTR; errno == unix.EINTR; {
			_, _, errno = unix.Syscall(unix.SYS_IOCTL, calls, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer)))
		}
	}
}
