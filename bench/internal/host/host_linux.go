package host

import (
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// CurrentLimits returns the limits in force.
func CurrentLimits() Limits {
	limits := Limits{Memory: Unlimited, LockedMemory: rlimit(unix.RLIMIT_MEMLOCK), Descriptors: rlimit(unix.RLIMIT_NOFILE)}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		limits.Memory = int64(info.Totalram) * int64(info.Unit)
	}
	if text, err := os.ReadFile("/sys/fs/cgroup/memory.max"); err == nil {
		if bytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			limits.Memory = min(limits.Memory, bytes)
		}
	}
	return limits
}

func rlimit(resource int) int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(resource, &limit) != nil {
		return Unlimited
	}
	return int64(min(limit.Cur, Unlimited))
}

// Sysctl returns a kernel setting such as "kernel.osrelease", or "" if it cannot be read.
func Sysctl(name string) string {
	text, err := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(text))
}

// TCPOf returns nothing for a connection that is closed or not TCP.
func TCPOf(conn net.Conn) (tcp TCP) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return tcp
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				tcp = TCP{RTT: time.Duration(info.Rtt) * time.Microsecond, Retransmits: int64(info.Total_retrans)}
			}
		})
	}
	return tcp
}

// OwnProcessGroup keeps the terminal's Ctrl-C from a child process.
func OwnProcessGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
