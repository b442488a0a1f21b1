package disk_test

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/testlink"
)

const fileSize = 16 << 20

// bench is a disk with one file, and the owner of all chunks.
type bench struct {
	disk.Disk
	t      *testing.T
	device testlink.Device
	file   *testlink.File
	handle *disk.Handle
	share  disk.Share
	done   map[*disk.Chunk]bool
	freed  int
}

func newBench(t *testing.T, align int) *bench {
	b := &bench{t: t, done: map[*disk.Chunk]bool{}}
	b.Attach(&b.device, new(mem.Pool))
	b.file = b.device.NewFile(make([]byte, fileSize), align)
	b.handle = b.Open(b.file.File)
	b.share.Init(&b.Disk, func() { b.freed++ })
	return b
}

func (b *bench) Done(c *disk.Chunk) { b.done[c] = true }

func (b *bench) extent(offset, n int) disk.Extent {
	return disk.Extent{Handle: b.handle, Offset: int64(offset), Len: n}
}

func (b *bench) start(c *disk.Chunk) *disk.Chunk {
	c.Start()
	b.Pass()
	return c
}

func (b *bench) write(offset int, text string) *disk.Chunk {
	c := b.share.ForWrite(b.extent(offset, len(text)), b)
	copy(c.Bytes, text)
	return b.start(c)
}

func (b *bench) read(offset, n int) *disk.Chunk {
	return b.start(b.share.ForRead(b.extent(offset, n), b, disk.ReadOptions{MaySplice: true}))
}

func (b *bench) sync(began disk.Epoch) *disk.Chunk {
	return b.start(b.share.ForSync(b.handle, began, b))
}

// finish ends the youngest job, and wants so many running before that.
func (b *bench) finish(running int, err error) {
	b.t.Helper()
	if len(b.device.Running) != running {
		b.t.Fatalf("%d jobs are running, want %d", len(b.device.Running), running)
	}
	b.device.Finish(running-1, err)
	b.Pass()
}

func (b *bench) want(err error, chunks ...*disk.Chunk) {
	b.t.Helper()
	for i, c := range chunks {
		if !b.done[c] || !errors.Is(c.Err(), err) {
			b.t.Fatalf("chunk %d is done: %t, with %v; want %v", i, b.done[c], c.Err(), err)
		}
	}
}

func TestOnlyWhatOverlapsAWriteWaitsForIt(t *testing.T) {
	b := newBench(t, 0)
	const edge = disk.ChunkSize // of two zones
	b.write(edge-2, "aa")
	b.write(edge, "bb")
	b.write(edge+1, "cc")
	read := b.read(edge-3, 7)
	b.write(edge+4, "d")
	for _, running := range []int{3, 2, 2, 1, 1} {
		b.finish(running, nil)
	}
	if b.want(nil, read); string(read.Bytes) != "\x00aabcc\x00" {
		t.Errorf("read %q", read.Bytes)
	}
}

func TestAWriteThatIsWithdrawnLeavesTheOthersInOrder(t *testing.T) {
	b := newBench(t, 0)
	kept := b.handle
	b.write(0, "a")
	b.handle = b.Open(b.file.File)
	closing, withdrawn := b.handle, b.write(0, "b")
	b.handle = kept
	b.write(0, "c")
	closing.Close()
	b.Pass()
	b.want(disk.ErrRevoked, withdrawn)
	b.finish(1, nil)
	if b.finish(1, nil); b.file.Bytes[0] != 'c' || !closing.Idle() || !b.Idle() {
		t.Errorf("the file has %q", b.file.Bytes[0])
	}
}

func TestOneFileLeavesTheDeviceToOthers(t *testing.T) {
	b := newBench(t, 0)
	for i := range 100 {
		b.read(i, 1)
	}
	b.handle = b.Open(b.device.NewFile([]byte{1}, 0).File)
	other := b.read(0, 1)
	b.finish(65, nil)
	b.want(nil, other)
}

func TestAFailedSyncFailsEveryWriteThatHadBegun(t *testing.T) {
	b := newBench(t, 0)
	began := b.handle.Epoch()
	covered, next := b.sync(began), b.sync(began)
	b.finish(1, syscall.EIO)
	slow, fresh := b.sync(began), b.sync(b.handle.Epoch())
	b.finish(1, nil)
	b.finish(1, nil)
	b.want(syscall.EIO, covered, next, slow)
	b.want(nil, fresh)
}

func TestASyncCoversNoWriteThatEndsAfterItBegan(t *testing.T) {
	b := newBench(t, 0)
	first := b.sync(0)
	later := []*disk.Chunk{b.sync(0), b.sync(0), b.sync(0)}
	b.handle.Close() // they were asked for in time
	b.finish(1, nil)
	if b.want(nil, first); slices.ContainsFunc(later, func(c *disk.Chunk) bool { return b.done[c] }) {
		t.Fatal("the first sync has covered a later one")
	}
	b.finish(1, os.ErrClosed)
	b.finish(1, nil)
	b.want(os.ErrClosed, later[0])
	b.want(nil, later[1:]...)
}

func TestEveryShareHasOneChunkAndAllAreBounded(t *testing.T) {
	b := newBench(t, 0)
	var first *disk.Chunk
	shares := make([]disk.Share, 20)
	for i := range shares {
		s, before := &shares[i], b.Held()
		s.Init(&b.Disk, func() { b.freed++ })
		for c := s.ForWrite(b.extent(0, fileSize), b); c != nil; c = s.ForWrite(b.extent(0, fileSize), b) {
			if first == nil {
				first = c
			}
		}
		if held := b.Held() - before; held == 0 || held > disk.MaxShare || b.Held() > disk.MaxHeld+i*disk.ChunkSize {
			t.Fatalf("share %d holds %d of %d", i, held, b.Held())
		}
	}
	first.Release()
	if b.Pass(); b.freed != 1 {
		t.Errorf("%d shares were told of room", b.freed)
	}
}

func TestASpliceThatFailsBecomesARead(t *testing.T) {
	b := newBench(t, 0)
	b.device.MaxPipes = 1
	copy(b.file.Bytes[5:], "data")
	c := b.read(5, 2*disk.PipeSize)
	if c.Bytes != nil || c.Len != disk.PipeSize-64<<10 {
		t.Fatalf("a chunk of %d bytes, %d of them in memory", c.Len, len(c.Bytes))
	}
	b.finish(1, syscall.EINVAL)
	b.finish(1, nil)
	if b.want(nil, c); !bytes.HasPrefix(c.Bytes, []byte("data")) || b.device.Close() != nil {
		t.Error("it has the wrong bytes")
	}
}

func TestDirectChunksAreAlignedAndApart(t *testing.T) {
	b := newBench(t, 512)
	b.device.Memory, _ = new(mem.Pool).GetAligned(2*disk.ChunkSize, 4096)
	copy(b.file.Bytes, testlink.Pattern(1, 1<<20))
	for range 2 { // the second finds the memory that the first has given back
		var chunks []*disk.Chunk
		registered := 0
		for i, n := range []int{1, 5000, disk.ChunkSize, 4096, 70000, 512, disk.ChunkSize, 9000} {
			chunks = append(chunks, b.read(i*1001, n))
			buf := b.device.Running[i].Buf
			if mem.Address(buf)%4096 != 0 {
				t.Fatalf("a buffer at %#x", mem.Address(buf))
			} else if mem.Within(buf, b.device.Memory) {
				registered++
			}
		}
		for i := range chunks {
			b.finish(len(chunks)-i, nil)
		}
		for i, c := range chunks {
			if !bytes.Equal(c.Bytes, b.file.Bytes[i*1001:][:c.Len]) || registered != 7 {
				t.Fatalf("chunk %d, with %d in registered memory", i, registered)
			}
			c.Release()
		}
	}
}

func TestUsersWhoHaveGoneHoldBoundedMemory(t *testing.T) {
	b := newBench(t, 0)
	var waiting, called int
	for range 2 * disk.MaxHeld / disk.ChunkSize {
		share := new(disk.Share)
		share.Init(&b.Disk, func() { called++ })
		write := share.ForWrite(b.extent(0, disk.ChunkSize), b)
		if write == nil {
			waiting++
		} else {
			b.start(write).Release()
		}
		if read := share.ForRead(b.extent(0, disk.ChunkSize), b, disk.ReadOptions{Urgent: true}); read != nil {
			b.start(read).Release()
		}
	}
	if b.Held() > disk.MaxHeld {
		t.Fatalf("%d bytes are held", b.Held())
	}
	b.handle = b.Open(b.device.NewFile(make([]byte, 1), 0).File)
	b.write(0, "a") // to another file
	b.finish(2, nil)
	for len(b.device.Running) > 0 {
		b.finish(1, nil)
	}
	if called != waiting {
		t.Errorf("%d of %d writers were called", called, waiting)
	}
}

func TestSyncsLeaveTheShareToWrites(t *testing.T) {
	b := newBench(t, 0)
	for b.Held() <= disk.MaxShare {
		b.sync(0)
	}
	if b.share.ForWrite(b.extent(0, 1), b) == nil {
		t.Error("a write was refused")
	}
}
