package confine

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// forbidden are the calls that start a program, reach into another process, gain a privilege, or change a file without opening it.
const forbidden = `execve execveat
	ptrace process_vm_readv process_vm_writev pidfd_getfd pidfd_send_signal tkill rt_sigqueueinfo rt_tgsigqueueinfo shmat
	unshare setns mount umount2 fsopen open_tree move_mount chroot pivot_root mknod mknodat bpf io_uring_setup open_by_handle_at
	init_module finit_module keyctl add_key request_key
	truncate chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat
	setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat`

// DropRights gives up root, where this process has it, and the forbidden calls. It holds for every thread.
func DropRights() (gaps []Gap) {
	const nobody = 65534
	if os.Geteuid() == 0 {
		// A container may lack the right to change user, or have no other. The rest holds for root too.
		_ = syscall.Setgroups(nil)
		_ = syscall.Setgid(nobody)
		_ = syscall.Setuid(nobody)
	}
	machine, err := arch.GetInfo("")
	if err == nil {
		names := slices.DeleteFunc(strings.Fields(forbidden), func(name string) bool { _, exists := machine.SyscallNames[name]; return !exists })
		others := seccomp.ArgumentConditions{{Operation: seccomp.NotEqual, Value: uint64(os.Getpid())}}
		_, err = install(0,
			seccomp.SyscallGroup{Action: seccomp.ActionErrno, Names: names},
			seccomp.SyscallGroup{Action: seccomp.ActionErrno, NamesWithCondtions: []seccomp.NameWithConditions{
				{Name: "kill", Conditions: others}, {Name: "tgkill", Conditions: others},
				// A local socket leads to whatever trusts this user, such as Docker or an ssh agent.
				{Name: "socket", Conditions: seccomp.ArgumentConditions{{Operation: seccomp.Equal, Value: unix.AF_UNIX}}},
			}})
	}
	if err != nil {
		return []Gap{Gap(fmt.Sprintf("the kernel gives no seccomp filter (%v), so a trial can run programs", err))}
	}
	return nil
}

// install puts a seccomp filter on all threads, with no_new_privs. The library's own loader does not give the call's result.
func install(flags uintptr, groups ...seccomp.SyscallGroup) (result uintptr, err error) {
	policy := seccomp.Policy{DefaultAction: seccomp.ActionAllow, Syscalls: groups}
	instructions, err := policy.Assemble()
	if err != nil {
		return 0, err
	}
	program, err := assemble(instructions)
	if err != nil {
		return 0, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := seccomp.SetNoNewPrivs(); err != nil {
		return 0, err
	}
	// Without SPEC_ALLOW, older kernels would slow the trial with mitigations that the engine does not run under.
	flags |= unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	result, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(program)))
	if errno != 0 {
		return 0, errno
	}
	return result, nil
}

func assemble(instructions []bpf.Instruction) (*unix.SockFprog, error) {
	raw, err := bpf.Assemble(instructions)
	if err != nil {
		return nil, err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, r := range raw {
		filter[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
	}
	return &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}, nil
}

// dropNetAdmin takes from this thread the capability that --multipath needs, which a trial that cannot change its user would keep.
// Under no_new_privs, the program that the thread starts does not get it back.
func dropNetAdmin() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	const netAdmin = 1 << unix.CAP_NET_ADMIN
	if sets[0].Permitted&netAdmin == 0 {
		return nil
	}
	sets[0].Effective &^= netAdmin
	sets[0].Permitted &^= netAdmin
	sets[0].Inheritable &^= netAdmin
	return unix.Capset(&header, &sets[0])
}
