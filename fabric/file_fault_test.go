package fabric_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// These tests have a real file system, or a real block device, of their own.

const (
	smallDisk = 12 << 20

	ioctlFreeze, ioctlThaw = 0xc0045877, 0xc0045878
	ioctlShutdown          = 0x8004587d
)

// eachSmallDisk runs a test on both engines, with O_DIRECT and without.
func eachSmallDisk(t *testing.T, test func(t *testing.T, client, server *end, dir string, flags int)) {
	t.Helper()
	if !testenv.InNamespace(t) {
		return
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for name, flags := range map[string]int{"buffered": 0, "direct": unix.O_DIRECT} {
			t.Run(name, func(t *testing.T) {
				dir := testenv.Ext4(t, smallDisk)
				client, server := newPair(t, config)
				test(t, client, server, dir, flags)
				mustCarry(t, client.Endpoint, server.Endpoint)
				awaitNoFileBytes(t, client, server)
			})
		}
	})
}

func TestAColdFileAtAnyOffset(t *testing.T) {
	eachSmallDisk(t, func(t *testing.T, client, server *end, dir string, flags int) {
		data := fileNoise(0, 3<<20+7) // more than the registered memory, and it ends inside a sector
		file := fileIn(t, dir, data, flags)
		remote, memory := server.serve(file), must(server.Register(make([]byte, len(data)), readWrite)).Remote()
		for _, r := range [][2]int{{0, 4096}, {511, 2}, {100, disk.ChunkSize}, {len(data) - 3, 3}, {1, len(data) - 1}} {
			check(t, file.File.Sync())
			check(t, unix.Fadvise(int(file.File.Fd()), 0, 0, unix.FADV_DONTNEED))
			got := make([]byte, r[1])
			check(t, client.Read(bounded(t), got, slice(remote, r[0], r[1])))
			wantSame(t, got, data[r[0]:][:r[1]])

			clear(got)
			check(t, client.WriteMsg(bounded(t), rma.Write{File: within(file, r[0], r[1]), Remotes: []mr.Remote{memory}}))
			check(t, client.Read(bounded(t), got, memory))
			wantSame(t, got, data[r[0]:][:r[1]])
		}
		check(t, file.File.Truncate(1000))
		wantErr(t, client.Read(bounded(t), make([]byte, 1001), remote), op.ErrFile, io.ErrUnexpectedEOF)
		wantErr(t, client.Write(bounded(t), make([]byte, 1024), remote), op.ErrFile, io.ErrUnexpectedEOF)
		check(t, file.File.Close())
		wantErr(t, client.Read(bounded(t), make([]byte, 512), remote), op.ErrFile, os.ErrClosed)
	})
}

func TestDirectWritesAreAlignedOrRefused(t *testing.T) {
	eachSmallDisk(t, func(t *testing.T, client, server *end, dir string, flags int) {
		ctx, data := bounded(t), fileNoise(0, 2<<20+512)
		file, sink := fileIn(t, dir, make([]byte, 512+len(data)), flags), fileIn(t, dir, nil, flags)
		remotes := []mr.Remote{server.serve(within(file, 512, len(data)))}
		check(t, client.WriteMsg(ctx, writeAt(op.Durable, data, remotes[0], 0)))
		check(t, client.ReadMsg(ctx, rma.Read{File: within(sink, 0, len(data)), Remotes: remotes}))
		source := within(fileIn(t, dir, append(make([]byte, 100), data[:2<<20]...), flags), 100, 2<<20) // need not be aligned
		check(t, client.WriteMsg(ctx, rma.Write{File: source, Remotes: remotes}))
		if wantContents(t, sink, data); flags == 0 {
			return
		}
		for _, r := range [][2]int{{1, 512}, {512, 513}} {
			err := client.Write(ctx, make([]byte, r[1]), slice(remotes[0], r[0], r[1]))
			wantErr(t, err, op.ErrMisaligned)
			wantText(t, err, "multiples of 512")
			err = client.ReadMsg(ctx, rma.Read{File: within(sink, r[0], r[1]), Remotes: remotes})
			wantErr(t, err, op.ErrInvalid)
			wantText(t, err, "multiples of 512")
		}
		wantContents(t, file, make([]byte, 512), data)
	})
}

func TestAFullDiskFailsOneOperation(t *testing.T) {
	eachSmallDisk(t, func(t *testing.T, client, server *end, dir string, flags int) {
		ctx, p := bounded(t), make([]byte, smallDisk)
		file := within(fileIn(t, dir, nil, flags), 0, len(p))
		remote := server.serve(file)
		wantErr(t, client.Write(ctx, p, remote), op.ErrFile, syscall.ENOSPC)
		err := client.ReadMsg(ctx, rma.Read{File: file, Remotes: []mr.Remote{must(server.Register(p, readWrite)).Remote()}})
		wantErr(t, err, syscall.ENOSPC)
		wantText(t, err, file.File.Name())

		check(t, file.File.Truncate(0))
		check(t, file.File.Sync())
		check(t, client.WriteMsg(ctx, writeAt(op.Durable, make([]byte, 4096), remote, 0)))
	})
}

func TestAnIOErrorFailsOneOperation(t *testing.T) {
	eachSmallDisk(t, func(t *testing.T, client, server *end, dir string, flags int) {
		const noLogFlush = 2
		ctx, p := bounded(t), make([]byte, 1<<20)
		file := fileIn(t, dir, p, flags)
		remote := server.serve(file)
		check(t, file.File.Sync())
		check(t, unix.Fadvise(int(file.File.Fd()), 0, 0, unix.FADV_DONTNEED))
		check(t, unix.IoctlSetPointerInt(int(file.File.Fd()), ioctlShutdown, noLogFlush))
		wantErr(t, client.Read(ctx, p[:4096], remote), op.ErrFile, syscall.EIO)
		wantErr(t, client.Write(ctx, p, remote), op.ErrFile, syscall.EIO)
	})
}

// freeze has all writes to a file system wait.
func freeze(t *testing.T, dir string) (thaw func()) {
	root := int(reopen(t, dir, os.O_RDONLY).Fd())
	check(t, unix.IoctlSetInt(root, ioctlFreeze, 0))
	melt := sync.OnceFunc(func() { _ = unix.IoctlSetInt(root, ioctlThaw, 0) })
	overdue := time.AfterFunc(patience/4, func() { // a process cannot even be killed while it waits for a thaw
		t.Error("the test has waited for the frozen disk")
		melt()
	})
	return func() {
		overdue.Stop()
		melt()
	}
}

func TestAFrozenDiskHoldsUpNobodyElse(t *testing.T) {
	eachSmallDisk(t, func(t *testing.T, client, server *end, dir string, flags int) {
		const writes = 100
		data := fileNoise(0, writes*4096)
		file := fileIn(t, dir, make([]byte, len(data)), flags)
		remote, other := server.serve(file), server.serve(fileIn(t, testenv.Ext4(t, smallDisk), data, flags))
		thaw := freeze(t, dir)
		defer thaw()
		for i := range writes {
			write := writeAt(op.Durable, data[i*4096:][:4096], slice(remote, i*4096, 4096), uint64(i))
			write.Unordered = true
			check(t, client.PostWriteMsg(write))
		}
		mustServeAll(t, client, server)
		check(t, client.Read(bounded(t), make([]byte, 4096), other))
		expectNone(t, client.cq)
		thaw()
		expectAll(t, client.cq, writes)
		wantContents(t, file, data)
	})
}

// The disk that hangs is stored on a frozen one. Before a read can even be submitted, its file's extent tree must come from there.
func TestASubmitThatHangsHoldsUpNoOtherDisk(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	outer := testenv.Ext4(t, 3*smallDisk)
	device := testenv.LoopDeviceIn(t, outer, smallDisk)
	inner := testenv.Ext4On(t, device)
	fragmented := fileIn(t, inner, nil, 0).File
	for i := range int64(32) {
		must(fragmented.WriteAt(make([]byte, 4096), i*8192))
	}
	check(t, fragmented.Close())
	check(t, unix.Unmount(inner, 0)) // so that the tree is not cached
	check(t, unix.Mount(device, inner, "ext4", unix.MS_NOATIME, ""))

	client, server := newPair(t, fabric.Config{})
	hung := mr.FileRange{File: reopen(t, fragmented.Name(), os.O_RDONLY|unix.O_DIRECT), Len: 4096}
	remote := must(server.RegisterFile(hung, mr.RemoteRead, mr.Options{})).Remote()
	healthy := server.serve(fileIn(t, testenv.Ext4(t, smallDisk), make([]byte, 4096), unix.O_DIRECT))
	plug := fileIn(t, inner, []byte{1}, 0).File
	thaw := freeze(t, outer)
	defer thaw()
	plugged := background(plug.Sync)
	eventually(t, "the device is stuck in that write", func() bool {
		inFlight := strings.Fields(string(must(os.ReadFile("/sys/block/" + filepath.Base(device) + "/inflight"))))
		return inFlight[1] != "0"
	})
	check(t, client.PostRead(make([]byte, 4096), remote, 1))
	check(t, client.Read(bounded(t), make([]byte, 4096), healthy))
	expectNone(t, client.cq)
	thaw()
	check(t, plugged())
	expectAll(t, client.cq, 1)
}

// The device takes writes into its cache, and finds out only in a sync that it cannot store them.
func TestAFailedSyncOfABlockDevice(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		const size, room, writes = 8 << 20, 1 << 20, 32
		client, server := newPair(t, config)
		device := mr.FileRange{File: reopen(t, testenv.LoopDevice(t, size, room), os.O_RDWR), Len: size}
		wantText(t, errOf(server.RegisterFile(within(device, 1, size), readWrite, mr.Options{})), "which has 8388608")
		remote, data, got := server.serve(device), fileNoise(0, room), make([]byte, room)
		check(t, client.WriteMsg(bounded(t), writeAt(op.Durable, data, remote, 0)))
		for i := range writes {
			check(t, client.PostWriteMsg(writeAt(op.Durable, data[:4096], slice(remote, room+i*4096, 4096), uint64(i))))
		}
		for _, err := range outcomes(t, client.cq, writes) {
			wantErr(t, err, op.ErrFile)
		}
		check(t, client.WriteMsg(bounded(t), writeAt(op.Durable, data[:4096], remote, 0)))
		check(t, client.Read(bounded(t), got, remote))
		wantSame(t, got, data)
	})
}
