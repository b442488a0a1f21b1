package ring

import (
	"errors"
	"strings"
	"testing"
	"testing/fstest"
	"unsafe"

	"golang.org/x/sys/unix"
)

func newRing(t *testing.T, sqEntries, cqEntries uint32) *Ring {
	t.Helper()
	r, err := New(sqEntries, cqEntries)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func TestStructsHaveTheKernelsSizes(t *testing.T) {
	got := [...]uintptr{
		unsafe.Sizeof(SQE{}), unsafe.Sizeof(CQE{}), unsafe.Sizeof(params{}),
		unsafe.Sizeof(rsrcRegister{}), unsafe.Sizeof(rsrcUpdate{}), unsafe.Sizeof(napi{}),
	}
	if want := [...]uintptr{64, 16, 120, 32, 32, 16}; got != want {
		t.Errorf("sizes %v, want %v", got, want)
	}
}

func TestOverflowLosesNothing(t *testing.T) {
	r := newRing(t, 2, 2)
	const count = 20
	for i := uint64(0); i < count; {
		if sqe := r.NextSQE(i); sqe != nil {
			sqe.Nop()
			i++
		} else if err := r.Submit(); err != nil {
			t.Fatal(err)
		}
	}
	if !r.Overflowed() {
		t.Fatal("the queue did not overflow")
	}
	var cqe [1]CQE
	for next := uint64(0); next < count; {
		if r.Reap(cqe[:]) == 0 {
			_ = r.Submit()
		} else if next++; cqe[0].UserData != next-1 {
			t.Fatalf("got completion %d, want %d", cqe[0].UserData, next-1)
		}
	}
}

var registered = make([]byte, 4096) // on the heap for good

func TestFixedBuffersCarryBytes(t *testing.T) {
	r := newRing(t, 2, 4)
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err = errors.Join(err, r.RegisterBuffers(2), r.UpdateBuffer(1, registered)); err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fds[0])
	defer unix.Close(fds[1])
	copy(registered, "ring")
	r.NextSQE(1).ReadFixed(fds[1], registered[100:200], 1, 0)
	r.NextSQE(2).WriteFixed(fds[0], registered[:4], 1, 0)
	var cqes [2]CQE
	err = r.Submit()
	for n := 0; n < 2 && err == nil; n += r.Reap(cqes[n:]) {
		err = r.Wait()
	}
	if err != nil || cqes[0].Res != 4 || cqes[1].Res != 4 || string(registered[100:104]) != "ring" {
		t.Errorf("completions %+v, error %v", cqes, err)
	}
	if !r.Supports(OpSend, OpRecv) || r.Supports(255) {
		t.Error("the probe is wrong")
	}
}

func TestARefusalNamesItsRemedy(t *testing.T) {
	for _, tc := range []struct {
		errno                  unix.Errno
		sysctl, seccomp, wants string
	}{
		{unix.EPERM, "2", "2", "kernel.io_uring_disabled"},
		{unix.EPERM, "1", "0", "kernel.io_uring_group"},
		{unix.EPERM, "0", "2", "seccomp"},
		{unix.ENOSYS, "0", "2", "seccomp"},
		{unix.ENOSYS, "", "0", "CONFIG_IO_URING"},
		{unix.ENOMEM, "0", "0", "ulimit -l"},
		{unix.EACCES, "0", "0", "SELinux"},
	} {
		proc := fstest.MapFS{
			"sys/kernel/io_uring_disabled": {Data: []byte(tc.sysctl + "\n")},
			"self/status":                  {Data: []byte("Name:\tx\nSeccomp:\t" + tc.seccomp + "\n")},
		}
		if got := diagnose(tc.errno, proc); !strings.Contains(got, tc.wants) {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
	if _, err := New(0, 0); !errors.Is(err, unix.EINVAL) {
		t.Errorf("an empty ring gives %v", err)
	}
}
