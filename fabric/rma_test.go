package fabric_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

func TestWriteThenReadOfEverySize(t *testing.T) {
	eachDialect(t, func(t *testing.T, client, server *end) {
		ctx := bounded(t)
		for i, size := range sizes {
			for _, level := range []op.Level{op.Local, op.Delivered} {
				memory, sent, got := make([]byte, size+2), pattern(size, uint64(i)), make([]byte, size)
				options := mr.Options{VirtualAddress: i%2 == 0, Pin: level == op.Local}
				region := must(server.domain.RegisterWith(memory, anyAccess, options))
				remote := must(region.Remote().Range(1, uint64(size)))
				check(t, client.WriteMsg(ctx, rma.Write{Bufs: [][]byte{sent}, Remotes: []mr.Remote{remote}, Level: level}))
				check(t, client.Read(ctx, got, remote))
				check(t, region.Close())
				if !bytes.Equal(got, sent) || !bytes.Equal(memory[1:size+1], sent) || memory[0]|memory[size+1] != 0 {
					t.Fatalf("a %v write of %d bytes went wrong", level, size)
				}
			}
		}
	})
}

func TestRMAScatterGatherWithData(t *testing.T) {
	eachDialect(t, func(t *testing.T, client, server *end) {
		for _, size := range []int{1000, 400_000} {
			first, second, sent := make([]byte, size/4), make([]byte, size), pattern(size, 1)
			remotes := []mr.Remote{must(server.Register(first, anyAccess)).Remote(), must(server.Register(second, anyAccess)).Remote()}
			check(t, client.PostWriteMsg(rma.Write{Bufs: split(sent, 3, size/2), Remotes: remotes, ID: 1, Data: 9, HasData: true}))
			expect(t, client.cq, op.Write, 1)
			if c := expect(t, server.cq, op.RemoteWrite, 0); c.Data != 9 || c.Len != size || c.Peer != server.Peer() {
				t.Fatalf("the target saw %+v", c)
			}
			got := make([]byte, size)
			check(t, client.PostReadMsg(rma.Read{Bufs: split(got, 1, 2, size-9), Remotes: remotes, ID: 2}))
			expect(t, client.cq, op.Read, 2)
			if !bytes.Equal(first, sent[:size/4]) || !bytes.Equal(got, sent) {
				t.Fatalf("%d bytes were scattered wrongly", size)
			}
		}
		check(t, client.WriteMsg(bounded(t), rma.Write{Data: 10, HasData: true}))
		if c := expect(t, server.cq, op.RemoteWrite, 0); c.Data != 10 {
			t.Fatalf("a keyless notification arrived as %+v", c)
		}
	})
}

func TestRefusalSparesTheConnection(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config)
		const size = 100_000
		ctx, memory := bounded(t), make([]byte, size)
		good := must(server.Register(memory, anyAccess)).Remote()
		closed := must(server.Register(memory, anyAccess))
		check(t, closed.Close())
		stranger := newEnd(t, config)
		other := &end{domain: server.domain}
		connectEnds(t, stranger, other)
		for _, tc := range []struct {
			name   string
			remote mr.Remote
			want   error
		}{
			{"closed region", closed.Remote(), op.ErrBadKey},
			{"another peer's region", must(other.Register(memory, anyAccess)).Remote(), op.ErrBadKey},
			{"no rights", must(server.Register(memory, mr.RemoteAtomic)).Remote(), op.ErrDenied},
			{"past the end", mr.Remote{Addr: size - 7, Len: size, Key: good.Key}, op.ErrOutOfBounds},
			{"wrapping round", mr.Remote{Addr: 1<<64 - 4, Len: size, Key: good.Key}, op.ErrOutOfBounds},
		} {
			for _, p := range [][]byte{pattern(8, 1), pattern(size, 1)} {
				wantErr(t, client.Write(ctx, p, tc.remote), tc.want, op.ErrAccess)
				wantErr(t, client.Read(ctx, p, tc.remote), tc.want)
				check(t, client.WriteMsg(ctx, rma.Write{Bufs: [][]byte{p}, Remotes: []mr.Remote{tc.remote}, Level: op.Local}))
				c := nextCompletion(t, client.cq)
				if wantErr(t, c.Err, tc.want); c.Kind != op.Refusal || c.Data != tc.remote.Key || c.Len != 1 {
					t.Fatalf("%s: the refusal of a Local write is %+v", tc.name, c)
				}
			}
		}
		got := pattern(size, 2)
		if check(t, client.Read(ctx, got, good)); !bytes.Equal(got, make([]byte, size)) {
			t.Error("a refused write changed the region")
		}
	})
}

func TestFlushReportsARefusalWithoutACQ(t *testing.T) {
	testenv.CheckLeaks(t)
	client, _ := newPair(t, fabric.Config{}, func(c *fabric.EndpointConfig) { c.CQ = nil })
	ctx := bounded(t)
	check(t, client.WriteMsg(ctx, rma.Write{Bufs: [][]byte{{1}}, Remotes: []mr.Remote{{Len: 1}}, Level: op.Local}))
	wantErr(t, client.Flush(ctx), op.ErrBadKey)
	check(t, client.Flush(ctx))
}

func TestRefusalDropsAStockPeer(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config, stock)
		wantErr(t, client.Write(bounded(t), []byte{1}, mr.Remote{Len: 1}), op.ErrOutcomeUnknown)
		wantErr(t, expectEvent(t, server.eq, fabric.EventShutdown).Err, op.ErrBadKey)
	})
}

func TestChosenKeys(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := newPair(t, fabric.Config{})
	memory, options := []byte("abc"), mr.Options{UseKey: true}
	region := must(server.domain.RegisterWith(memory, mr.RemoteRead, options))
	_, err := server.domain.RegisterWith(memory, mr.RemoteRead, options)
	wantErr(t, err, op.ErrInvalid)
	got := make([]byte, 2)
	if check(t, client.Read(bounded(t), got, mr.Remote{Addr: 1, Len: 2, Key: 0})); string(got) != "bc" {
		t.Errorf("read %q", got)
	}
	check(t, region.Close())
	must(server.domain.RegisterWith(memory, mr.RemoteRead, options))
}

func TestFileMappings(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config)
		const size = 1 << 20
		ctx, path := bounded(t), filepath.Join(t.TempDir(), "blocks")
		check(t, os.WriteFile(path, pattern(size, 1), 0o600))
		file := must(os.OpenFile(path, os.O_RDWR, 0))
		defer file.Close()
		register := func(protection int) mr.Remote {
			mapping := must(unix.Mmap(int(file.Fd()), 0, size, protection, unix.MAP_SHARED))
			region := must(server.domain.RegisterWith(mapping, anyAccess, mr.Options{Pin: true}))
			t.Cleanup(func() {
				check(t, region.Close())
				check(t, unix.Munmap(mapping))
			})
			return region.Remote()
		}
		readOnly, writable := register(unix.PROT_READ), register(unix.PROT_READ|unix.PROT_WRITE)
		for _, n := range []int{8, size} {
			got := make([]byte, n)
			wantErr(t, client.Write(ctx, got, readOnly), op.ErrDenied)
			check(t, client.Write(ctx, pattern(n, 2), writable))
			check(t, client.Read(ctx, got, readOnly))
			if !bytes.Equal(got, pattern(n, 2)) || !bytes.Equal(must(os.ReadFile(path))[:n], got) {
				t.Fatalf("%d bytes did not reach the file", n)
			}
		}
		check(t, file.Truncate(0))
		wantErr(t, client.Read(ctx, make([]byte, 8), readOnly), op.ErrDenied)
	})
}

func TestZeroCopySendsStopOnceTheKernelCopies(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := newPair(t, fabric.Config{Engine: fabric.IOUring, BusyPoll: 20_000})
	const size = 256 << 10
	ctx, buffer := bounded(t), must(mr.Alloc(size))
	defer buffer.Free()
	source := must(client.domain.RegisterWith(buffer.Bytes(), 0, mr.Options{Pin: true}))
	defer source.Close()
	memory := make([]byte, size)
	remote := must(server.Register(memory, anyAccess)).Remote()
	for i := range uint64(5) {
		copy(buffer.Bytes(), pattern(size, i))
		check(t, client.Write(ctx, buffer.Bytes(), remote))
		got := make([]byte, size)
		if check(t, client.Read(ctx, got, remote)); !bytes.Equal(got, buffer.Bytes()) {
			t.Fatalf("write %d arrived changed", i)
		}
	}
	// Loopback always copies. A kernel that cannot report that sends none this way either.
	if got := client.Stats().ZeroCopySends; source.Pinned() != (got == 1) {
		t.Errorf("%d zero-copy sends from a region with Pinned %t", got, source.Pinned())
	}
}

func TestBeyondFourGiB(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := newPair(t, fabric.Config{})
	const chunk, size = 8 << 20, 4<<30 + 8<<20
	// Each side maps one chunk again and again, so that little memory is needed.
	repeated := func() []byte {
		fd := must(unix.MemfdCreate("chunk", 0))
		defer unix.Close(fd)
		check(t, unix.Ftruncate(fd, chunk))
		whole := must(unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE))
		t.Cleanup(func() { check(t, unix.Munmap(whole)) })
		for at := 0; at < size; at += chunk {
			protection, flags, file := unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED, fd
			if at == size-chunk { // the part beyond 4 GiB is its own
				flags, file = unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_FIXED, -1
			}
			must(unix.MmapPtr(file, 0, unsafe.Pointer(&whole[at]), chunk, protection, flags|unix.MAP_POPULATE)) // saves two million faults
		}
		return whole
	}
	ctx, local, far := bounded(t), repeated(), repeated()
	region := must(server.Register(far, anyAccess))
	defer region.Close()
	length := size
	if testing.Short() {
		local, far, length = local[size-2*chunk:], far[size-2*chunk:], 2*chunk
	}
	remote := must(region.Remote().Range(uint64(size-length), uint64(length)))
	for i, step := range []struct {
		from, to []byte
		move     func() error
	}{
		{local, far, func() error { return client.Write(ctx, local, remote) }},
		{far, local, func() error { return client.Read(ctx, local, remote) }},
		{local, far, func() error {
			sent := background(func() error { return client.Send(ctx, local) })
			_, err := server.Recv(ctx, far)
			return errors.Join(err, sent())
		}},
	} {
		copy(step.from, pattern(chunk, uint64(i)))
		copy(step.from[length-chunk:], pattern(chunk, uint64(i+10)))
		check(t, step.move())
		if !bytes.Equal(step.to[:chunk], pattern(chunk, uint64(i))) || !bytes.Equal(step.to[length-chunk:], pattern(chunk, uint64(i+10))) {
			t.Fatalf("transfer %d of %d bytes arrived changed", i, length)
		}
	}
}
