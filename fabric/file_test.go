package fabric_test

import (
	"bytes"
	"io"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// fileSizes lie about the thresholds. The last is more than one connection may have on its way.
var fileSizes = []int{0, 1, wire.CopyLimit + 1, disk.ChunkSize + 1, disk.PipeSize + 1, disk.MaxShare + disk.PipeSize}

// fileNoise is cut for the payloads of large tests, which is quicker than making each.
func fileNoise(seed, n int) []byte {
	return bytes.Repeat(simNoise()[seed:][:1<<20+13], n>>20+1)[:n]
}

func awaitNoFileBytes(t testing.TB, ends ...*end) {
	t.Helper()
	for _, e := range ends {
		eventually(t, "all chunks are back", func() bool { return e.domain.Stats().FileBytes == 0 })
	}
}

func TestFileRegionsOfEverySize(t *testing.T) {
	eachDialect(t, func(t *testing.T, client, server *end) {
		for i, size := range fileSizes[:shortOr(5, 6)] {
			ctx, margin := bounded(t), []byte("margin")
			file := newFile(t, slices.Concat(margin, make([]byte, size), margin))
			remote := server.serve(within(file, len(margin), size))
			data, got := fileNoise(i, size), make([]byte, size)
			check(t, client.WriteMsg(ctx, writeAt(op.Local, data, remote, 0)))
			check(t, client.Read(ctx, got, remote))
			wantSame(t, got, data)
			wantContents(t, file, margin, data, margin)
			clear(got)
			check(t, client.PostRead(got, remote, 1))
			expect(t, client.cq, op.Read, 1)
			wantSame(t, got, data)
		}
		awaitNoFileBytes(t, server)
	})
}

func TestLocalFilesOfEverySize(t *testing.T) {
	eachDialect(t, func(t *testing.T, client, server *end) {
		for i, size := range fileSizes[:shortOr(5, 6)] {
			data, memory := fileNoise(i, size+3), make([]byte, size)
			source, sink := newFile(t, data), newFile(t, data[:3])
			region := must(server.Register(memory, readWrite))
			remotes := []mr.Remote{slice(region.Remote(), 0, size/3), slice(region.Remote(), size/3, size-size/3)}
			write, read := rma.Write{File: within(source, 3, size), Remotes: remotes, ID: 1}, rma.Read{File: within(sink, 3, size), Remotes: remotes, ID: 2}
			if i%2 == 0 {
				check(t, client.WriteMsg(bounded(t), write))
				check(t, client.ReadMsg(bounded(t), read))
			} else {
				check(t, client.PostWriteMsg(write))
				check(t, client.PostReadMsg(read))
				expectAll(t, client.cq, 2)
			}
			check(t, region.Close())
			wantSame(t, memory, data[3:])
			wantContents(t, sink, data)
		}
		awaitNoFileBytes(t, client)
	})
}

func TestAWriteFromAFileHasOneEntryWithItsWholeLength(t *testing.T) {
	eachEngineAndTLS(t, func(t *testing.T, config fabric.Config, secure func(*fabric.EndpointConfig)) {
		client, server := newPair(t, config, secure)
		data := fileNoise(0, 3<<20)
		target := newFile(t, nil)
		target.Len = int64(len(data)) // the file grows
		write := rma.Write{File: newFile(t, data), Remotes: []mr.Remote{server.serve(target)}, Level: op.Durable, Data: 7, HasData: true, ID: 1}
		check(t, client.PostWriteMsg(write))
		if c := expect(t, server.cq, op.RemoteWrite, 0); c.Len != len(data) || c.Data != 7 {
			t.Errorf("the target got %+v", c)
		}
		wantContents(t, target, data)
		if c := expect(t, client.cq, op.Write, 1); c.Len != len(data) {
			t.Errorf("the write has moved %d bytes", c.Len)
		}
		expectNone(t, server.cq)
	})
}

func TestOneAccessReachesFilesAndMemory(t *testing.T) {
	eachDialect(t, func(t *testing.T, client, server *end) {
		const size = disk.ChunkSize + 5
		first, memory, last := newFile(t, make([]byte, size)), make([]byte, size), newFile(t, make([]byte, size))
		region := must(server.Register(memory, readWrite))
		remotes := []mr.Remote{server.serve(first), region.Remote(), server.serve(last)}
		data, got := fileNoise(0, 3*size), make([]byte, 3*size)
		check(t, client.WriteMsg(bounded(t), rma.Write{Bufs: [][]byte{data}, Remotes: remotes}))
		check(t, client.ReadMsg(bounded(t), rma.Read{Bufs: [][]byte{got[:9], got[9:]}, Remotes: remotes}))
		check(t, region.Close())
		wantSame(t, got, data)
		wantContents(t, first, data[:size])
		wantSame(t, memory, data[size:2*size])
		wantContents(t, last, data[2*size:])
	})
}

func TestFilesOverRails(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		p := newLanePair(t, config)
		p.client.config.Rails = make([]fabric.Rail, 2)
		p.connect(t).moveBulk(t, p.client, 0)
		eventually(t, "the rails are open", func() bool {
			p.moveBulk(t, p.client, 0)
			return p.client.Health().BulkLane && p.client.Health().Rails == 2
		})
		data := fileNoise(0, 3<<20+1)
		target, back := newFile(t, make([]byte, len(data))), newFile(t, nil)
		remotes := []mr.Remote{p.server.serve(target)}
		check(t, p.client.Write(bounded(t), data, remotes[0]))
		check(t, p.client.ReadMsg(bounded(t), rma.Read{File: within(back, 0, len(data)), Remotes: remotes}))
		wantContents(t, back, data)
	})
}

func TestAFileRegionHasKeysAndRights(t *testing.T) {
	client, server := newPair(t, fabric.Config{})
	ctx, p, file := bounded(t), make([]byte, 8), newFile(t, []byte("0123456789"))
	readable := must(server.domain.RegisterFile(within(file, 1, 8), mr.RemoteRead, mr.Options{Key: 5, UseKey: true}))
	check(t, client.Read(ctx, p, mr.Remote{Key: 5, Len: 8}))
	wantSame(t, p, []byte("12345678"))
	wantErr(t, client.Write(ctx, p, readable.Remote()), op.ErrDenied)
	wantErr(t, client.Read(ctx, p, mr.Remote{Key: 5, Addr: 1, Len: 8}), op.ErrOutOfBounds)
	wantErr(t, errOf(client.Atomic(ctx, rma.Atomic{Op: rma.Add, Remote: readable.Remote()})), op.ErrDenied)
	wantErr(t, errOf(server.RegisterFile(file, readWrite, mr.Options{Key: 5, UseKey: true})), op.ErrInvalid)

	_, other := loopedPair(t, server.domain, fabric.EndpointConfig{})
	wantErr(t, client.Read(ctx, p, must(other.RegisterFile(file, readWrite, mr.Options{})).Remote()), op.ErrBadKey)
	check(t, readable.Close())
	wantErr(t, client.Read(ctx, p, readable.Remote()), op.ErrBadKey)
	wantContents(t, file, []byte("0123456789"))
}

func TestFilesOnAnRDM(t *testing.T) {
	client := must(openDomain(t, fabric.Config{}).OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
	server := must(openDomain(t, fabric.Config{}).OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
	to, from := must(client.Insert(server.Addr())), must(server.Insert(client.Addr()))
	data := fileNoise(0, 1<<20)
	target := newFile(t, make([]byte, len(data)))
	wantErr(t, errOf(server.Link(from+1).RegisterFile(target, readWrite, mr.Options{})), op.ErrUnknownPeer)
	remotes := []mr.Remote{must(server.Link(from).RegisterFile(target, readWrite, mr.Options{})).Remote()}
	check(t, client.WriteMsg(bounded(t), to, rma.Write{File: newFile(t, data), Remotes: remotes, Level: op.Durable})) // before there is a connection
	wantContents(t, target, data)
}

func TestBadFilesAreRefusedAtOnce(t *testing.T) {
	client, server := newPair(t, fabric.Config{})
	file := newFile(t, make([]byte, 8))
	remotes := []mr.Remote{server.serve(file)}
	opened := func(path string, flags int) mr.FileRange { return mr.FileRange{File: reopen(t, path, flags), Len: 8} }
	closed := opened(file.File.Name(), os.O_RDWR)
	check(t, closed.File.Close())
	for text, bad := range map[string]mr.FileRange{
		"without a file":    {Len: 8},
		"at offset -1":      within(file, -1, 8),
		"-8 bytes":          within(file, 0, -8),
		"8 bytes at offset": within(file, math.MaxInt-4, 8),
		"neither a regular": opened(os.DevNull, os.O_RDWR),
		"closed":            closed,
		"for reading":       opened(file.File.Name(), os.O_WRONLY),
		"for writing":       opened(file.File.Name(), os.O_RDONLY),
		"O_APPEND":          opened(file.File.Name(), os.O_RDWR|os.O_APPEND),
	} {
		wantText(t, errOf(server.RegisterFile(bad, readWrite, mr.Options{})), text)
		if text == "for writing" || text == "O_APPEND" {
			wantText(t, client.PostReadMsg(rma.Read{File: bad, Remotes: remotes}), text)
		} else {
			wantText(t, client.PostWriteMsg(rma.Write{File: bad, Remotes: remotes}), text)
		}
	}
	for _, err := range []error{
		errOf(server.RegisterFile(file, anyAccess, mr.Options{})),
		errOf(server.RegisterFile(file, readWrite, mr.Options{Pin: true})),
		errOf(server.RegisterFile(file, readWrite, mr.Options{VirtualAddress: true})),
		client.PostWriteMsg(rma.Write{File: within(file, 0, 4), Bufs: [][]byte{{1}}, Remotes: remotes}),
		client.PostWriteMsg(rma.Write{File: file, Remotes: remotes, Inject: true}),
		client.PostWriteMsg(rma.Write{File: within(file, 0, 9), Remotes: remotes}),
		client.PostReadMsg(rma.Read{File: file, Remotes: remotes, Silent: true}),
		client.PostSendMsg(msg.Send{Level: op.Durable}),
		client.PostReadMsg(rma.Read{Level: op.Durable}),
		client.PostReadMsg(rma.Read{Level: op.Durable + 1}),
	} {
		wantErr(t, err, op.ErrInvalid)
	}
	expectNone(t, client.cq)
}

func TestOnlyFilesTakeDurableWrites(t *testing.T) {
	client, server := newPair(t, fabric.Config{})
	memory, file := make([]byte, 4), newFile(t, make([]byte, 4))
	region := must(server.Register(memory, readWrite))
	for _, remotes := range [][]mr.Remote{{region.Remote()}, {slice(server.serve(file), 0, 2), region.Remote()}} {
		err := client.WriteMsg(bounded(t), rma.Write{Bufs: [][]byte{[]byte("data")}, Remotes: remotes, Level: op.Durable})
		wantErr(t, err, op.ErrAccess, op.ErrUnsupported)
	}
	wantErr(t, client.WriteMsg(bounded(t), rma.Write{Level: op.Durable}), op.ErrUnsupported)
	check(t, region.Close())
	wantSame(t, memory, make([]byte, 4))
	wantContents(t, file, memory)

	client, server = newPair(t, fabric.Config{}, stock)
	wantErr(t, client.PostWriteMsg(writeAt(op.Durable, memory, server.serve(file), 1)), op.ErrUnsupported)
}

func TestAFileThatHasShrunkOrClosedFailsOneOperation(t *testing.T) {
	eachEngineAndTLS(t, func(t *testing.T, config fabric.Config, secure func(*fabric.EndpointConfig)) {
		client, server := newPair(t, config, secure)
		ctx, p := bounded(t), make([]byte, 2<<20)
		file, local := newFile(t, p), newFile(t, p)
		remote := server.serve(file)
		check(t, file.File.Truncate(1<<20+1))
		wantErr(t, client.Read(ctx, p, remote), op.ErrFile, io.ErrUnexpectedEOF)
		wantErr(t, client.Write(ctx, p[:1], slice(remote, 1<<20+1, 1)), op.ErrFile, io.ErrUnexpectedEOF)
		check(t, client.PostReadMsg(rma.Read{Bufs: [][]byte{p}, Remotes: []mr.Remote{remote}, Silent: true}))
		wantErr(t, nextCompletion(t, client.cq).Err, op.ErrFile, io.ErrUnexpectedEOF)
		check(t, client.Read(ctx, p[:1<<20+1], remote))

		remotes := []mr.Remote{must(server.Register(make([]byte, 4<<20), readWrite)).Remote()}
		err := client.WriteMsg(ctx, rma.Write{File: within(local, 2<<20, 1), Remotes: remotes})
		wantErr(t, err, io.ErrUnexpectedEOF, op.ErrNotSent)
		wantText(t, err, local.File.Name())

		check(t, file.File.Close())
		wantErr(t, client.Read(ctx, p[:1], remote), op.ErrFile, os.ErrClosed)
		wantErr(t, client.WriteMsg(ctx, writeAt(op.Durable, p[:1], remote, 0)), op.ErrFile, os.ErrClosed)
		check(t, client.WriteMsg(ctx, writeAt(op.Local, p[:1], remote, 0)))
		if c := nextCompletion(t, client.cq); c.Kind != op.Refusal || c.Data != remote.Key {
			t.Errorf("a Local write has led to %+v", c)
		} else {
			wantErr(t, c.Err, op.ErrFile, os.ErrClosed)
		}
		mustCarry(t, client.Endpoint, server.Endpoint)
		awaitNoFileBytes(t, client, server)
	})
}

// Such a response has begun before the failure is known.
func TestALargeReadInOrderFailsHalfWay(t *testing.T) {
	p := make([]byte, disk.MaxShare+2<<20)
	file := newFile(t, nil)
	check(t, file.File.Truncate(int64(len(p)-1)))
	file.Len = int64(len(p))
	client, server := newPair(t, fabric.Config{})
	check(t, client.PostReadMsg(rma.Read{Bufs: [][]byte{p}, Remotes: []mr.Remote{server.serve(file)}, Silent: true}))
	wantErr(t, nextCompletion(t, client.cq).Err, op.ErrFile, io.ErrUnexpectedEOF)
	mustCarry(t, client.Endpoint, server.Endpoint)

	client, server = newPair(t, fabric.Config{}, stock)
	wantErr(t, client.Read(bounded(t), p, server.serve(file)), op.ErrOutcomeUnknown)
	wantErr(t, expectEvent(t, server.eq, fabric.EventShutdown).Err, op.ErrFile, io.ErrUnexpectedEOF)
	awaitNoFileBytes(t, server)
}

func TestAnOlderReleaseHearsOnlyWhatItKnows(t *testing.T) {
	server := newEnd(t, fabric.Config{})
	p := connectRaw(t, server, rawExtended)
	file := newFile(t, []byte("contents"))
	ranges := rawRanges(server.serve(file), 8)
	p.send(wire.Header{Op: wire.Write, Flags: wire.FlagAck, IOVs: ranges, Payload: 3}, []byte("new"))
	p.expect(wire.Ack)
	p.send(wire.Header{Op: wire.ReadRequest, IOVs: ranges}, nil)
	wantSame(t, p.read(p.expect(wire.ReadResponse).Payload), []byte("newtents\x00"))
	check(t, file.File.Close())
	p.send(wire.Header{Op: wire.ReadRequest, IOVs: ranges}, nil)
	p.send(wire.Header{Op: wire.Write, IOVs: ranges, Payload: 3}, []byte("new"))
	for range 2 {
		var h wire.Header
		b := p.read(wire.MinHeader)
		if must(h.Decode(append(b, p.read(int(b[6])-wire.MinHeader)...), false)); wire.Status(h.Code) != wire.Denied {
			t.Errorf("got %+v, want a denial", h)
		}
	}
}

// libfabric stops reading at a message that it has no room for.
func TestALaterMessageNeverBlocksAReadIntoAFile(t *testing.T) {
	client, server := newEnd(t, fabric.Config{}), newEnd(t, fabric.Config{})
	client.config.Conn, server.config.Backlog = asStock, 16<<10
	connectEnds(t, client, server)
	want := pattern(disk.MaxShare+1, 1)
	file, remote := within(newFile(t, nil), 0, len(want)), must(server.Register(want, mr.RemoteRead)).Remote()
	check(t, client.PostReadMsg(rma.Read{File: file, Remotes: []mr.Remote{remote}, ID: 1}))
	check(t, client.PostSendMsg(msg.Send{Bufs: [][]byte{make([]byte, 32<<10)}, Level: op.Delivered, ID: 2}))
	expect(t, client.cq, op.Read, 1)
	wantContents(t, file, want)
}
