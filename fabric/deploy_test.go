package fabric_test

import (
	"bytes"
	"log/slog"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
)

// exerciseDomains moves data of each size in each way, and reports whether its region was pinned.
func exerciseDomains(t *testing.T, client, server *end) (pinned bool) {
	t.Helper()
	ctx, sent, got := bounded(t), pattern(1<<20, 1), make([]byte, 1<<20)
	source := must(client.RegisterWith(sent, 0, mr.Options{Pin: true}))
	region := must(server.RegisterWith(make([]byte, len(sent)), anyAccess, mr.Options{Pin: true}))
	for _, size := range []int{8, 64 << 10, len(sent)} {
		clear(got)
		check(t, client.Write(ctx, sent[:size], region.Remote()))
		check(t, client.Read(ctx, got[:size], region.Remote()))
		check(t, client.Send(ctx, got[:size]))
		if n := must(server.Recv(ctx, got)); !bytes.Equal(got[:n], sent[:size]) {
			t.Fatalf("%d bytes came back changed", size)
		}
	}
	return source.Pinned() || region.Pinned()
}

// exerciseManyConnections has more sockets busy at once than a small ring has entries.
func exerciseManyConnections(t *testing.T, client, server *end) {
	t.Helper()
	var senders, receivers []*fabric.Endpoint
	for range shortOr(150, 400) {
		connectEnds(t, client, server)
		senders, receivers = append(senders, client.Endpoint), append(receivers, server.Endpoint)
	}
	for i, e := range senders {
		check(t, e.PostSend(numbered(0, 8), uint64(i)))
	}
	for _, e := range receivers {
		receiveNumbered(t, e, 1, 8)
	}
	check(t, client.domain.Close())
	eventually(t, "every hang-up is noticed", func() bool { return server.domain.Stats().Connections == 0 })
}

// becomeOrdinaryUser gives up root, which the memlock limit does not bind.
func becomeOrdinaryUser(t *testing.T, memlock uint64) {
	setSoftLimit(t, unix.RLIMIT_MEMLOCK, memlock)
	if os.Geteuid() == 0 {
		// The kernel charges locked memory to the user, so take one that no other process has.
		id := 1<<24 + os.Getpid()
		check(t, syscall.Setgroups(nil))
		check(t, syscall.Setgid(id))
		check(t, syscall.Setuid(id))
		// The change of user has closed /proc/self to this process.
		check(t, unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
	}
}

func TestOrdinaryUserWithATinyMemlockLimit(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	becomeOrdinaryUser(t, 64<<10)
	testenv.CheckLeaks(t)
	client, server := newPair(t, fabric.Config{Engine: fabric.IOUring})
	if exerciseDomains(t, client, server) {
		t.Error("a region larger than the limit claims to be pinned")
	}
	features := client.domain.Info().Features
	if !slices.ContainsFunc(features, func(f fabric.Feature) bool { return !f.Present && strings.Contains(f.Remedy, "ulimit -l") }) {
		t.Errorf("no feature names the limit as its remedy: %+v", features)
	}
	exerciseManyConnections(t, client, server)
}

// Newer kernels count the rings themselves against the limit, so at last none fits.
func TestDomainsBeyondTheMemlockLimitFallBack(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	becomeOrdinaryUser(t, 64<<10)
	testenv.CheckLeaks(t)
	for range 20 {
		d := openDomain(t, fabric.Config{})
		if info := d.Info(); info.Engine != fabric.IOUring && !strings.Contains(info.Fallback.Error(), "ulimit -l") {
			t.Errorf("the fallback's cause does not name the limit: %v", info.Fallback)
		}
		newBystander(t, d)(t)
	}
}

func refuseSyscalls(t *testing.T, errno syscall.Errno, names ...string) {
	if !seccomp.Supported() {
		t.Skip("this kernel has no seccomp")
	}
	check(t, seccomp.LoadFilter(seccomp.Filter{
		NoNewPrivs: true,
		Flag:       seccomp.FilterFlagTSync,
		Policy: seccomp.Policy{
			DefaultAction: seccomp.ActionAllow,
			Syscalls:      []seccomp.SyscallGroup{{Action: seccomp.ActionErrno | seccomp.Action(errno), Names: names}},
		},
	}))
}

func TestSeccompFilterBringsTheFallback(t *testing.T) {
	all := []string{"io_uring_setup", "io_uring_enter", "io_uring_register"}
	for _, row := range []struct {
		name    string
		errno   syscall.Errno
		refused []string
	}{
		{"as Docker refuses", syscall.EPERM, all},
		{"as Podman refuses", syscall.ENOSYS, all},
		{"only io_uring_enter", syscall.EPERM, all[1:2]},
	} {
		t.Run(row.name, func(t *testing.T) {
			if !inOwnProcess(t) {
				return
			}
			refuseSyscalls(t, row.errno, row.refused...)
			testenv.CheckLeaks(t)

			d, err := fabric.Open(fabric.Config{Engine: fabric.IOUring})
			if err == nil {
				d.Close()
			}
			if wantErr(t, err, row.errno); !strings.Contains(err.Error(), "seccomp") {
				t.Errorf("the error does not name the filter: %v", err)
			}
			if info := openDomain(t, fabric.Config{Engine: fabric.Epoll}).Info(); info.Fallback != nil {
				t.Errorf("an engine that was asked for counts as a fallback: %v", info.Fallback)
			}

			var log bytes.Buffer
			client, server := newEnd(t, fabric.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}), newEnd(t, fabric.Config{})
			info := client.domain.Info()
			if wantErr(t, info.Fallback, row.errno); info.Engine != fabric.Epoll {
				t.Errorf("the engine is %v, want %v", info.Engine, fabric.Epoll)
			}
			connectEnds(t, client, server)
			exerciseDomains(t, client, server)
			if check(t, client.domain.Close()); !strings.Contains(log.String(), "seccomp") {
				t.Errorf("the log does not tell of the fallback:\n%s", &log)
			}
		})
	}
}

func TestSeccompFilterOnRegistrationAloneCostsOnlyPinning(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	refuseSyscalls(t, syscall.EPERM, "io_uring_register")
	testenv.CheckLeaks(t)
	client, server := newPair(t, fabric.Config{})
	if exerciseDomains(t, client, server) {
		t.Error("a region claims to be pinned")
	}
}
