package fabric_test

import (
	"bytes"
	"context"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

var everyJob = []disk.Kind{disk.Read, disk.Splice, disk.Write, disk.Sync}

// mustServeAll has a message with its ack, a write, a read and an atomic go each way.
func mustServeAll(t testing.TB, a, b *end) {
	t.Helper()
	for from, to := range map[*end]*end{a: b, b: a} {
		ctx, p := bounded(t), make([]byte, 8)
		check(t, from.SendMsg(ctx, msg.Send{Bufs: [][]byte{p}, Level: op.Delivered}))
		must(to.Recv(ctx, p))
		remote := must(to.Register(make([]byte, 8), anyAccess)).Remote()
		check(t, from.Write(ctx, p, remote))
		check(t, from.Read(ctx, p, remote))
		must(from.Atomic(ctx, rma.Atomic{Op: rma.Add, Remote: remote}))
	}
}

// awaitStall returns once a frame waits at e, with nothing received.
func awaitStall(t testing.TB, e *end) {
	t.Helper()
	eventually(t, "the frame waits", func() bool { return e.Health().Paused })
	if held := e.Stats().HeldMessages; held > 0 {
		t.Fatalf("%d messages have passed", held)
	}
}

func TestNothingWaitsForTheDiskUnlessItMust(t *testing.T) {
	p := make([]byte, 100)
	for name, c := range map[string]struct {
		slow  disk.Kind
		begin func(client *end, remote mr.Remote) error
	}{
		"a read": {disk.Read, func(e *end, r mr.Remote) error { return e.PostRead(p, r, 1) }},
		"a read of more than fits": {disk.Splice, func(e *end, r mr.Remote) error {
			return e.PostRead(make([]byte, r.Len), r, 1)
		}},
		"a sync":           {disk.Sync, func(e *end, r mr.Remote) error { return e.PostWriteMsg(writeAt(op.Durable, p, r, 1)) }},
		"a blocking write": {disk.Write, func(e *end, r mr.Remote) error { return e.Write(context.Background(), p, r) }},
		"an unordered write": {disk.Write, func(e *end, r mr.Remote) error {
			return e.PostWriteMsg(rma.Write{Bufs: [][]byte{p}, Remotes: []mr.Remote{r}, Unordered: true, ID: 1})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, config fabric.Config) {
				client, server, slow := newSlowPair(t, config, asIs, c.slow)
				remote := server.serve(sparseFile(t, disk.MaxShare+1))
				begun := background(func() error { return c.begin(client, remote) })
				slow.awaitHeld(t, 1)
				mustServeAll(t, client, server)
				expectNone(t, client.cq)
				slow.release()
				if check(t, begun()); name != "a blocking write" {
					expectAll(t, client.cq, 1)
				}
			})
		})
	}
}

func TestSmallAccessesToFilesPassBulk(t *testing.T) {
	client, server, slow := newSlowPair(t, fabric.Config{}, asIs, disk.Splice)
	const size = disk.MaxShare + 1
	large, small := sparseFile(t, size), newFile(t, []byte("data"))
	memory := []mr.Remote{must(client.Register(make([]byte, size), readWrite)).Remote()}
	check(t, client.PostRead(make([]byte, size), server.serve(large), 1))
	check(t, server.PostWriteMsg(rma.Write{File: large, Remotes: memory, Unordered: true}))
	slow.awaitHeld(t, 8)
	check(t, client.Read(bounded(t), make([]byte, 4), server.serve(small)))
	check(t, server.WriteMsg(bounded(t), rma.Write{File: small, Remotes: memory}))
}

func TestNothingWaitsForALocalFileUnlessItMust(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		server, client, slow := newSlowPair(t, config, asIs, everyJob...)
		memory := make([]byte, 4)
		region := must(server.Register(memory, readWrite))
		remotes := []mr.Remote{region.Remote()}
		check(t, client.PostReadMsg(rma.Read{File: newFile(t, make([]byte, 4)), Remotes: remotes, ID: 1}))
		check(t, client.PostWriteMsg(rma.Write{File: newFile(t, []byte("data")), Remotes: remotes, Unordered: true, ID: 2}))
		write := rma.Write{File: newFile(t, []byte("data")), Remotes: remotes}
		written := background(func() error { return client.WriteMsg(bounded(t), write) })
		slow.awaitHeld(t, 3)
		mustServeAll(t, client, server)
		slow.release(everyJob...)
		check(t, written())
		expectAll(t, client.cq, 2)

		for id, contents := range []string{"old1", "old2", "last"} {
			check(t, client.PostWriteMsg(rma.Write{File: newFile(t, []byte(contents)), Remotes: remotes, ID: uint64(id)}))
		}
		check(t, client.PostSend(nil, 3))
		slow.awaitHeld(t, 3) // they read ahead
		check(t, client.SendMsg(bounded(t), msg.Send{Tagged: true, Unordered: true, Level: op.Delivered}))
		expectNone(t, client.cq)
		slow.release()
		must(server.Recv(bounded(t), nil))
		check(t, region.Close())
		wantSame(t, memory, []byte("last"))
	})
}

func TestWhatFollowsAWriteWaitsForItsFile(t *testing.T) {
	data := []byte("data")
	for name, c := range map[string]struct {
		write     func(*end, *slowDisk, mr.Remote)
		unordered bool // is the message
	}{
		"a post": {func(e *end, _ *slowDisk, r mr.Remote) { check(t, e.PostWrite(data, r, 1)) }, false},
		"a Local write": {func(e *end, _ *slowDisk, r mr.Remote) {
			check(t, e.WriteMsg(bounded(t), writeAt(op.Local, data, r, 0)))
		}, true},
		"one that was cancelled": {func(e *end, slow *slowDisk, r mr.Remote) {
			check(t, e.PostWriteMsg(rma.Write{Bufs: [][]byte{data}, Remotes: []mr.Remote{r}, Unordered: true, ID: 1}))
			slow.awaitHeld(t, 1)
			e.Cancel(1)
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			client, server, slow := newSlowPair(t, fabric.Config{}, asIs, disk.Write)
			file := newFile(t, make([]byte, 4))
			c.write(client, slow, server.serve(file))
			check(t, client.PostSendMsg(msg.Send{Unordered: c.unordered}))
			awaitStall(t, server)
			slow.release()
			must(server.Recv(bounded(t), nil))
			wantContents(t, file, data)
		})
	}
}

func TestAnUnorderedMessagePassesAPostedWrite(t *testing.T) {
	client, server, slow := newSlowPair(t, fabric.Config{}, asIs, disk.Write)
	check(t, client.PostWrite([]byte("data"), server.serve(newFile(t, make([]byte, 4))), 1))
	slow.awaitHeld(t, 1)
	check(t, client.SendMsg(bounded(t), msg.Send{Bufs: [][]byte{{1}}, Unordered: true}))
	must(server.Recv(bounded(t), make([]byte, 1)))
}

func TestOverlappingAccessesKeepTheirOrderThroughAnyOpenOfAFile(t *testing.T) {
	for name, adjust := range map[string]func(*fabric.EndpointConfig){"extended": asIs, "stock": stock} {
		t.Run(name, func(t *testing.T) {
			client, server, slow := newSlowPair(t, fabric.Config{}, adjust, disk.Write)
			file, got := newFile(t, []byte("........")), make([]byte, 8)
			one, other := server.serve(file), server.serve(mr.FileRange{File: reopen(t, file.File.Name(), os.O_RDWR), Len: 8})
			check(t, client.PostWrite([]byte("aaaa"), one, 1))
			slow.awaitHeld(t, 1)
			slow.holdNoMore() // so only their order can keep the rest waiting
			check(t, client.PostWrite([]byte("bb"), slice(other, 3, 2), 2))
			check(t, client.PostRead(got[:6], other, 3))
			check(t, client.PostWrite([]byte("cc"), slice(one, 6, 2), 4))
			eventually(t, "the write that overlaps none has begun", func() bool { return slow.count(disk.Write) == 2 })
			expectNone(t, client.cq)
			slow.release()
			expectAll(t, client.cq, 4)
			wantSame(t, got[:6], []byte("aaabb."))
			wantContents(t, file, []byte("aaabb.cc"))
		})
	}
}

func TestFlushAndShutdownWaitForTheDisk(t *testing.T) {
	for name, call := range map[string]func(*fabric.Endpoint, context.Context) error{
		"Flush": (*fabric.Endpoint).Flush, "Shutdown": (*fabric.Endpoint).Shutdown,
	} {
		t.Run(name, func(t *testing.T) {
			client := newEnd(t, fabric.Config{})
			server, slow := newSlowEnd(t, fabric.Config{}, disk.Write)
			client.config.CQ = nil
			connectEnds(t, client, server)
			file := newFile(t, make([]byte, 4))
			check(t, client.WriteMsg(bounded(t), writeAt(op.Local, []byte("data"), server.serve(file), 0)))
			slow.awaitHeld(t, 1)
			before := server.domain.Stats().Syscalls
			called := background(func() error { return call(client.Endpoint, bounded(t)) })
			eventually(t, "the frame has come", func() bool { return server.domain.Stats().Syscalls > before })
			check(t, file.File.Close())
			slow.release()
			wantErr(t, called(), op.ErrFile, os.ErrClosed)
		})
	}
}

func TestFlushWaitsForASync(t *testing.T) {
	client, server, slow := newSlowPair(t, fabric.Config{}, asIs, disk.Sync)
	write := writeAt(op.Durable, []byte("data"), server.serve(newFile(t, make([]byte, 4))), 1)
	write.Silent = true
	check(t, client.PostWriteMsg(write))
	slow.awaitHeld(t, 1)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	wantErr(t, client.Flush(ctx), context.DeadlineExceeded)
	slow.release()
	check(t, client.Flush(bounded(t)))
}

func TestAPeerIsNotBlamedForOurDisk(t *testing.T) {
	const limit = 400 * time.Millisecond
	server, _ := newSlowEnd(t, fabric.Config{}, disk.Write)
	remote := must(server.domain.RegisterFile(newFile(t, []byte{0}), readWrite, mr.Options{})).Remote()
	server.config.Conn.Heartbeat = limit
	p := connectRaw(t, server, rawExtended|wire.FeatureUpkeep)
	p.send(wire.Header{Op: wire.Write, IOVs: rawRanges(remote, 1), Payload: 1}, append([]byte{1}, rawFrame(wire.Header{Op: wire.Msg}, nil)...))
	time.Sleep(2 * limit)
	check(t, context.Cause(server.Context()))
}

func TestConcurrentDurableWritesShareASync(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		const writes = 64
		client, server, slow := newSlowPair(t, config, asIs, disk.Sync)
		remote := server.serve(newFile(t, make([]byte, writes)))
		for i := range writes {
			write := writeAt(op.Durable, []byte{1}, slice(remote, i, 1), uint64(i))
			write.HasData = true
			check(t, client.PostWriteMsg(write))
		}
		for range writes {
			expect(t, server.cq, op.RemoteWrite, 0)
		}
		expectNone(t, client.cq)
		slow.release()
		if expectAll(t, client.cq, writes); slow.count(disk.Sync) > 2 {
			t.Errorf("%d syncs", slow.count(disk.Sync))
		}
	})
}

func TestConcurrentDurableReadsShareASync(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		const reads = 64
		source, sink, slow := newSlowPair(t, config, asIs, disk.Sync)
		data, file := pattern(reads, 1), newFile(t, make([]byte, reads))
		remote := must(source.Register(data, mr.RemoteRead)).Remote()
		for i := range reads {
			place := mr.FileRange{File: file.File, Offset: int64(i), Len: 1}
			check(t, sink.PostReadMsg(rma.Read{File: place, Remotes: []mr.Remote{slice(remote, i, 1)}, Level: op.Durable}))
		}
		eventually(t, "the file has the bytes", func() bool { return bytes.Equal(must(os.ReadFile(file.File.Name())), data) })
		slow.awaitHeld(t, 1)
		expectNone(t, sink.cq)
		slow.release()
		if expectAll(t, sink.cq, reads); slow.count(disk.Sync) > reads/2 {
			t.Errorf("%d syncs", slow.count(disk.Sync))
		}
	})
}

func TestLibfabricsCommitWaitsForASyncAndKeepsTheOrderOfAcks(t *testing.T) {
	server, slow := newSlowEnd(t, fabric.Config{}, disk.Sync)
	p := connectRaw(t, server, rawStock)
	remote := server.serve(newFile(t, make([]byte, 4)))
	p.send(wire.Header{Op: wire.Write, Flags: wire.FlagCommit, IOVs: rawRanges(remote, 4), Payload: 4}, []byte("data"))
	p.send(wire.Header{Op: wire.Msg, Flags: wire.FlagAck}, nil)
	must(server.Recv(bounded(t), nil))
	check(t, server.Send(bounded(t), nil))
	p.expect(wire.Msg) // and no ack before it
	slow.awaitHeld(t, 1)
	check(t, server.PostShutdown())
	server.domain.Progress()
	slow.release()
	p.expect(wire.Ack)
	p.expect(wire.Ack)
	p.expectHangUp()
}

func TestWhatAPeerHasSentBeforeItHungUpReachesTheFile(t *testing.T) {
	server, slow := newSlowEnd(t, fabric.Config{}, disk.Write)
	p := connectRaw(t, server, rawStock)
	file := newFile(t, make([]byte, 4))
	p.send(wire.Header{Op: wire.Write, IOVs: rawRanges(server.serve(file), 4), Payload: 4}, []byte("data"))
	p.send(wire.Header{Op: wire.Msg}, nil)
	awaitStall(t, server)
	before := server.domain.Stats().Syscalls
	p.hangUp()
	eventually(t, "the end is noticed", func() bool { return server.domain.Stats().Syscalls > before })
	slow.release()
	must(server.Recv(bounded(t), nil))
	wantContents(t, file, []byte("data"))
}

func TestAWriteThatWasCutOffBehindTheDiskNeverLandsAfterItsRetry(t *testing.T) {
	server, slow := newSlowEnd(t, fabric.Config{}, disk.Write)
	file := newFile(t, []byte("......"))
	remote := must(server.domain.RegisterFile(file, readWrite, mr.Options{})).Remote()
	client := newEnd(t, fabric.Config{})
	connectEnds(t, client, server)
	check(t, client.PostWrite([]byte("aaa"), slice(remote, 0, 3), 1))
	check(t, client.PostSend(nil, 2))
	check(t, client.PostWrite([]byte("old"), slice(remote, 3, 3), 3))
	client.domain.Progress()
	slow.awaitHeld(t, 1)
	awaitStall(t, server)
	slow.holdNoMore()
	check(t, client.Close())

	first := server.Context()
	connectEnds(t, client, server)
	check(t, client.WriteMsg(bounded(t), writeAt(op.Durable, []byte("new"), slice(remote, 3, 3), 0)))
	slow.release()
	<-first.Done()
	awaitNoFileBytes(t, server)
	wantContents(t, file, []byte("aaanew"))
}

func TestAConnectionEndsThoughItsLastFramesWaitForTheDisk(t *testing.T) {
	server, _ := newSlowEnd(t, fabric.Config{}, disk.Write)
	p := connectRaw(t, server, rawExtended|wire.FeatureFiles)
	p.send(wire.Header{Op: wire.Write, IOVs: rawRanges(server.serve(newFile(t, make([]byte, 4))), 4), Payload: 4}, []byte("data"))
	p.send(wire.Header{Op: wire.Msg}, nil)
	awaitStall(t, server)
	p.reset()
	wantErr(t, errOf(server.Recv(bounded(t), nil)), op.ErrReset)
}

func TestClosingAFileRegionWaitsForTheDiskAlone(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server, slow := newSlowPair(t, config, asIs, everyJob...)
		file := newFile(t, []byte("........"))
		region := must(server.RegisterFile(file, readWrite, mr.Options{}))
		for id, p := range []string{"begun", "waiting"} {
			check(t, client.PostWriteMsg(rma.Write{Bufs: [][]byte{[]byte(p)}, Remotes: []mr.Remote{region.Remote()}, Unordered: true, ID: uint64(id)}))
		}
		check(t, client.PostRead(make([]byte, 1), slice(region.Remote(), 7, 1), 2))
		slow.awaitHeld(t, 2)
		var returned atomic.Int32
		closeIt := func() error {
			defer returned.Add(1)
			return region.Close()
		}
		closed, closedAgain := background(closeIt), background(closeIt)
		wantErr(t, outcomes(t, client.cq, 1)[1], op.ErrBadKey)
		if mustServeAll(t, client, server); returned.Load() > 0 {
			t.Fatal("Close has returned while the disk has a write")
		}
		slow.release()
		check(t, closed())
		check(t, closedAgain())
		wantContents(t, file, []byte("begun..."))
		errs := outcomes(t, client.cq, 2)
		check(t, errs[0])
		wantErr(t, errs[2], op.ErrBadKey)
	})
}

func TestAWriteThatIsArrivingStopsWithItsRegion(t *testing.T) {
	server := newEnd(t, fabric.Config{})
	p := connectRaw(t, server, rawExtended)
	const size = 3 * disk.ChunkSize
	file, data := newFile(t, make([]byte, size)), fileNoise(0, size)
	options := mr.Options{Key: 1, UseKey: true}
	region := must(server.RegisterFile(file, readWrite, options))
	p.send(wire.Header{Op: wire.Write, Flags: wire.FlagAck, IOVs: rawRanges(region.Remote(), size), Payload: size}, data[:size/2])
	p.awaitTaken(server.domain)
	check(t, region.Close())
	atClose := must(os.ReadFile(file.File.Name()))
	must(server.RegisterFile(file, readWrite, options))
	p.write(data[size/2:])
	wantErr(t, wire.Status(p.expect(wire.Refuse).Code).Err(), op.ErrBadKey)
	wantContents(t, file, atClose)
	awaitNoFileBytes(t, server)
}

func TestCancelOfALocalFile(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		server, client, slow := newSlowPair(t, config, asIs, everyJob...)
		remotes := []mr.Remote{must(server.Register([]byte("data"), readWrite)).Remote()}
		check(t, client.PostWriteMsg(rma.Write{File: newFile(t, []byte("lost")), Remotes: remotes, ID: 1}))
		sink := newFile(t, []byte("...."))
		check(t, client.PostReadMsg(rma.Read{File: sink, Remotes: remotes, ID: 2}))
		slow.awaitHeld(t, 1)
		client.Cancel(1) // a read of the file does no harm, so this does not wait
		wantErr(t, nextCompletion(t, client.cq).Err, op.ErrCanceled, op.ErrNotSent)

		slow.awaitHeld(t, 2)
		cancelled := background(func() error {
			client.Cancel(2)
			return nil
		})
		mustServeAll(t, client, server)
		expectNone(t, client.cq)
		slow.release()
		check(t, cancelled())
		nextCompletion(t, client.cq)
		wantContents(t, sink, []byte("data"))
		awaitNoFileBytes(t, client)
	})
}

func TestASlowDiskOrPeerHoldsBoundedMemory(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		server, slow := newSlowEnd(t, config, disk.Write)
		remote := must(server.domain.RegisterFile(sparseFile(t, 1<<30), readWrite, mr.Options{})).Remote()
		descriptors := len(testenv.Descriptors(t))

		const readers = 12 // who take nothing, and would together pass the limit
		for range readers {
			p := connectRaw(t, server, rawExtended|wire.FeatureFiles)
			for range 50 {
				p.send(wire.Header{Op: wire.ReadRequest, IOVs: rawRanges(remote, 1<<30)}, nil)
			}
		}
		client := newEnd(t, config)
		connectEnds(t, client, server)
		check(t, client.PostWrite(make([]byte, 4*disk.MaxShare), slice(remote, 1<<29, 4*disk.MaxShare), 1))
		awaitStall(t, server)
		eventually(t, "the readers hold their share", func() bool { return server.domain.Stats().FileBytes >= disk.MaxHeld/2 })
		if held := server.domain.Stats().FileBytes; held > disk.MaxHeld+(readers+1)*disk.PipeSize {
			t.Errorf("%d bytes are held", held)
		}
		if more := len(testenv.Descriptors(t)) - descriptors; more > 2*readers+2*16+10 {
			t.Errorf("%d more descriptors are open", more)
		}
		slow.release()
		expectAll(t, client.cq, 1)
		check(t, client.Read(bounded(t), make([]byte, 2<<20), remote))
	})
}
