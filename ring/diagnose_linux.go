package ring

import (
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	remedyNewerKernel = "this kernel's io_uring is too old; use Linux 6.1 or later"
	remedyMemlock     = "RLIMIT_MEMLOCK is too low; raise it with ulimit -l, LimitMEMLOCK= or --ulimit memlock="
	remedySeccomp     = "a seccomp filter, such as a container's default, blocks io_uring; " +
		"allow io_uring_setup, io_uring_enter and io_uring_register"
)

// diagnose tells the causes of one errno apart by what proc shows.
func diagnose(errno unix.Errno, proc fs.FS) string {
	read := func(name string) string {
		text, _ := fs.ReadFile(proc, name) // a missing file rules its cause out
		return strings.TrimSpace(string(text))
	}
	disabled := read("sys/kernel/io_uring_disabled")
	filtered := strings.Contains(read("self/status"), "Seccomp:\t2")
	switch {
	case errno == unix.EPERM && disabled == "2":
		return "io_uring is turned off; set the sysctl kernel.io_uring_disabled to 0"
	case errno == unix.EPERM && disabled == "1":
		return "io_uring is restricted; join the group in the sysctl kernel.io_uring_group"
	case (errno == unix.EPERM || errno == unix.ENOSYS) && filtered:
		return remedySeccomp
	case errno == unix.ENOSYS:
		return "this kernel or sandbox has no io_uring; use one built with CONFIG_IO_URING"
	case errno == unix.ENOMEM:
		return remedyMemlock
	case errno == unix.EINVAL:
		return "the queue sizes are invalid, or " + remedyNewerKernel
	case errno == unix.EMFILE || errno == unix.ENFILE:
		return "no file descriptor is left; raise the limit with ulimit -n"
	}
	return "a security module may forbid io_uring; check the SELinux or AppArmor policy"
}
