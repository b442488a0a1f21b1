package rma_test

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

// exposeFile registers a file at the target, which has its bytes in p.
func (e initiator) exposeFile(p []byte) wire.IOV {
	e.t.Helper()
	handle := e.Far.Memory.Disk().Open(e.Far.Device.NewFile(p, 0).File)
	iov, err := e.Far.Regions.AddFile(disk.Extent{Handle: handle, Len: len(p)}, uint8(mr.RemoteRead|mr.RemoteWrite), op.AnyPeer, nil)
	if err != nil {
		e.t.Fatal(err)
	}
	return iov
}

// finishYoungest has the target's disk do its jobs backwards, until it has none.
func (e initiator) finishYoungest() {
	for e.Settle(); len(e.Far.Device.Running) > 0; e.Settle() {
		e.Far.Device.Finish(len(e.Far.Device.Running)-1, nil)
	}
}

func (e initiator) wantOrder(ids ...uint64) {
	e.t.Helper()
	for i, c := range e.Completions(len(ids)) {
		if c.ID != ids[i] || c.Err != nil {
			e.t.Fatalf("completion %d is %+v, want a good %d", i, c, ids[i])
		}
	}
}

func (e initiator) postAs(id uint64, role xfer.Role, buf []byte, iov wire.IOV, adjust func(*xfer.Op)) *xfer.Op {
	o := e.prepare(role, buf, part(iov, 0, len(buf)))
	if o.ID = id; adjust != nil {
		adjust(o)
	}
	e.Link.Post(o)
	return o
}

func TestFileReadsCompleteAsTheDiskDoes(t *testing.T) {
	wholeAndInPieces(t, func(t *testing.T, e initiator) {
		data, got := pattern(1, large), make([]byte, large)
		file := e.exposeFile(data)
		e.postAs(1, xfer.Read, got, file, nil)
		e.postAs(2, xfer.Read, make([]byte, 1), file, nil)
		e.postAs(3, xfer.Read, make([]byte, 1), e.expose(data, anyAccess), nil)
		e.finishYoungest()
		e.wantOrder(3, 2, 1)
		wantBytes(t, "the read", got, data)
	})
}

func TestNoReadCompletesBeforeASilentOne(t *testing.T) {
	e, data := pair(t), pattern(1, 2*disk.MaxShare)
	file, first, silent := e.exposeFile(data), make([]byte, len(data)), make([]byte, len(data))
	e.postAs(1, xfer.Read, first, file, nil) // its pieces take all the memory, and queue behind the next
	e.postAs(2, xfer.Read, silent, file, func(o *xfer.Op) { o.Silent = true })
	e.postAs(3, xfer.Read, make([]byte, 1), file, nil)
	for e.Settle(); e.Stats.Counts.Of[op.Read] == 0; e.Settle() {
		e.Far.Device.Finish(len(e.Far.Device.Running)-1, nil)
	}
	wantBytes(t, "the silent read", silent, data)
	e.finishYoungest()
	e.wantOrder(3, 1)
	wantBytes(t, "the first read", first, data)
}

func TestWritesAreAckedInOrderUnlessTheyAreLoose(t *testing.T) {
	wholeAndInPieces(t, func(t *testing.T, e initiator) {
		unordered := func(o *xfer.Op) { o.Unordered = true }
		for id, adjust := range []func(*xfer.Op){unordered, nil, nil, unordered} {
			e.postAs(uint64(id), xfer.Write, []byte{1}, e.exposeFile([]byte{0}), adjust)
		}
		e.finishYoungest()
		e.wantOrder(3, 1, 2, 0)
	})
}

func TestAMessageDoesNotWaitForWritesThatCameAfterIt(t *testing.T) {
	e := pair(t)
	bulk, p := initiator{e.AddBulk(), t}, make([]byte, xfer.LargeFrom)
	file := e.exposeFile(slices.Clone(p))
	writeLocal := func() {
		e.postAs(1, xfer.Write, p, file, func(o *xfer.Op) { o.Unordered, o.WantsAck = true, false })
		bulk.Settle()
	}
	writeLocal()
	send := e.Op(xfer.Send, 2)
	send.WantsAck = true
	e.Link.Post(send)
	e.Settle()
	writeLocal()
	e.wantOrder(1, 1)
	e.Far.Device.Finish(0, nil)
	e.Settle()
	e.wantOrder(2)
}

func TestCQDataIsNotSentAfterAPartHasFailed(t *testing.T) {
	e, size := pair(t), 2*disk.ChunkSize
	o := e.Op(xfer.Write, 1)
	o.Len, o.WantsAck, o.HasData, o.Local = size, true, true, &xfer.LocalFile{File: e.Device.NewFile(make([]byte, size), 0).File}
	o.AddRange(e.exposeFile(make([]byte, size)))
	e.Link.Post(o)
	e.Settle()
	e.Device.Finish(0, nil)
	e.Device.Finish(0, nil)
	e.Settle()
	e.Far.Device.Finish(0, syscall.ENOSPC)
	e.finish(syscall.ENOSPC)
	if writes := e.Far.Got(wire.Write); len(writes) != 1 || writes[0].HasData() || e.Memory.Disk().Held() > 0 {
		t.Errorf("the target got %+v", writes)
	}
}

func TestAWriteFromAFileThatIsAckedSurvivesTheEnd(t *testing.T) {
	e := pair(t)
	o := e.Op(xfer.Write, 1)
	o.Len, o.WantsAck, o.Local = 1, true, &xfer.LocalFile{File: e.Device.NewFile([]byte{1}, 0).File}
	o.AddRange(e.expose([]byte{0}, anyAccess))
	e.Link.Post(o)
	e.Settle()
	e.Device.Finish(0, nil)
	e.Push()
	e.Far.Carry(wire.MinHeader)
	e.Link.Fail(op.ErrReset)
	e.wantOrder(1)
}

func TestADurableReadEndsWithItsSync(t *testing.T) {
	for name, tc := range map[string]struct {
		sync, want error
		cancel     bool
	}{
		"it succeeds":     {},
		"it fails":        {sync: syscall.EIO, want: syscall.EIO},
		"it is cancelled": {cancel: true, want: op.ErrCanceled},
	} {
		t.Run(name, func(t *testing.T) {
			e, data := pair(t), pattern(1, disk.ChunkSize+1)
			file, o := e.Device.NewFile(make([]byte, len(data)), 0), e.Op(xfer.Read, 1)
			o.Len, o.Local = len(data), &xfer.LocalFile{File: file.File, Durable: true}
			o.AddRange(e.expose(data, anyAccess))
			e.Link.Post(o)
			for e.Settle(); e.Device.Running[0].Kind == disk.Write; e.Settle() {
				e.Device.Finish(0, nil)
			}
			if tc.cancel {
				e.Link.Cancel(o, op.ErrCanceled)
			}
			e.Completions(0)
			e.Device.Finish(0, tc.sync)
			if e.finish(tc.want); tc.want == nil {
				wantBytes(t, "the stable file", file.Stable, data)
			}
			if held := e.Memory.Disk().Held(); held > 0 {
				t.Errorf("%d bytes are still held", held)
			}
		})
	}
}

func TestRepliesByNumberMustFitTheirRequests(t *testing.T) {
	deferRead, deferWrite := wire.Header{Op: wire.Defer, Code: wire.DeferReads, Count: 1}, wire.Header{Op: wire.Defer, Count: 1}
	for name, frames := range map[string][]wire.Header{
		"too many deferred":     {{Op: wire.Defer, Code: wire.DeferReads, Count: 3}},
		"an atomic deferred":    {deferRead, deferRead},
		"a send deferred":       {deferWrite, deferWrite},
		"not deferred":          {{Op: wire.Piece, Count: 1, Payload: 1}},
		"a piece too long":      {deferRead, {Op: wire.Piece, Count: 1, Payload: 9}},
		"a piece for a write":   {deferWrite, {Op: wire.Piece, Count: 2, Payload: 1}},
		"a read with no pieces": {deferRead, {Op: wire.Outcome, Count: 1}},
	} {
		e, iov := pair(t), wire.IOV{Len: 8}
		e.post(xfer.Read, make([]byte, 8), iov)
		e.post(xfer.Write, make([]byte, 8), iov)
		e.post(xfer.Atomic, nil, iov)
		send := e.Op(xfer.Send, 0)
		send.WantsAck = true
		e.Link.Post(send)
		var err error
		for _, h := range frames {
			if _, err = e.Lane.BeginFrame(&h); err == nil {
				err = e.Lane.EndFrame(&h)
			}
		}
		if !errors.Is(err, op.ErrProtocol) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
