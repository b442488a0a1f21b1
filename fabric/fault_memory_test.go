package fabric_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// procStatus returns a number from /proc/self/status.
func procStatus(name string) int {
	_, rest, _ := strings.Cut(string(must(os.ReadFile("/proc/self/status"))), "\n"+name+":")
	return must(strconv.Atoi(strings.Fields(rest)[0]))
}

// capMemory has the kernel end this process if it maps much more memory, touched or not.
func capMemory(t *testing.T) {
	const headroom = 512 << 20 // the race detector triples each of the heap's arenas
	t.Cleanup(setSoftLimit(t, syscall.RLIMIT_DATA, uint64(procStatus("VmData"))<<10+headroom))
}

func TestClaimedLengthCostsNoMemory(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	capMemory(t)
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		othersGoOn := newBystander(t, e.domain)
		for _, length := range []int{200 << 20, 1 << 32, math.MaxInt - wire.MaxHeader} {
			for name, h := range map[string]wire.Header{
				"message":      {Op: wire.Msg, Payload: length},
				"announcement": {Op: wire.Announce, Flags: wire.FlagUntagged, Count: uint64(length)},
				"write":        {Op: wire.Write, Payload: length, IOVs: []wire.IOV{{Len: uint64(length)}}},
			} {
				t.Run(fmt.Sprint(name, " of ", length), func(t *testing.T) {
					p := connectRaw(t, e, rawExtended)
					defer e.Close()
					withinLimit := limitHeap(t, 8<<20)
					p.send(h, nil)
					p.awaitTaken(e.domain)
					withinLimit()
					for _, multi := range []bool{false, true} {
						check(t, e.PostRecvMsg(msg.Recv{Bufs: [][]byte{make([]byte, 64)}, ID: 1, Multi: multi}))
						e.domain.Progress()
						e.Cancel(1)
						wantErr(t, nextCompletion(t, e.cq).Err, op.ErrCanceled)
						withinLimit()
					}
					othersGoOn(t)
				})
			}
		}
	})
}

// floodUntilStuck repeats frames until the library stops reading, and reports
// whether it did. A pause that only looks like a stop makes the test milder.
func (p *rawPeer) floodUntilStuck(frames []byte) bool {
	const most = 64 << 20
	burst := bytes.Repeat(frames, max(1, (64<<10)/len(frames)))
	check(p.t, p.conn.SetWriteBuffer(rawSocketBuffer))
	for sent := 0; sent < most; sent += len(burst) {
		check(p.t, p.conn.SetWriteDeadline(time.Now().Add(150*time.Millisecond)))
		if _, err := p.conn.Write(burst); errors.Is(err, os.ErrDeadlineExceeded) {
			return true
		} else if err != nil {
			p.t.Fatal(err)
		}
	}
	return false
}

func TestPeerThatNeverReadsMeetsACap(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	capMemory(t)
	remote := mr.Remote{Key: 1}
	floods := map[string][]byte{
		"large reads":   rawFrames(wire.Header{Op: wire.ReadRequest, IOVs: rawRanges(remote, stallSize)}),
		"small reads":   rawFrames(wire.Header{Op: wire.ReadRequest, IOVs: rawRanges(remote, 8<<10)}),
		"refused reads": rawFrames(wire.Header{Op: wire.ReadRequest, IOVs: rawRanges(rawRemote, 8)}),
		"flushes":       rawFrames(wire.Header{Op: wire.Write, Flags: wire.FlagAck}),
		"atomics":       rawFrames(wire.Header{Op: wire.Atomic, Code: uint8(rma.Add), IOVs: rawRanges(remote, 8)}),
		"vectors": rawFrame(wire.Header{
			Op: wire.Vector, Flags: wire.FlagFetch, Code: wire.Add, Value: uint64(wire.Int64), IOVs: rawRanges(remote, wire.MaxVector), Payload: wire.MaxVector,
		}, make([]byte, wire.MaxVector)),
		"CQ data":        rawFrames(wire.Header{Op: wire.Write, Flags: wire.FlagData}),
		"empty messages": rawFrames(wire.Header{Op: wire.Msg}),
		"large messages": rawFrame(wire.Header{Op: wire.Tag, Payload: 1<<16 + 1}, make([]byte, 1<<16+1)),
		"withdrawals":    rawFrames(wire.Header{Op: wire.Announce, Code: 1, Count: 1 << 30}, wire.Header{Op: wire.Withdraw, Code: 1}),
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for name, frames := range floods {
			t.Run(name, func(t *testing.T) {
				e := newEnd(t, config)
				e.config.Conn.RecvBuffer = rawSocketBuffer
				must(e.domain.RegisterWith(make([]byte, stallSize), anyAccess, mr.Options{Key: remote.Key, UseKey: true}))
				p := connectRaw(t, e, rawExtended|wire.FeatureVectors)
				withinLimit := limitHeap(t, 12<<20)
				if !p.floodUntilStuck(frames) {
					t.Error("the library never stopped reading")
				}
				withinLimit()
				newBystander(t, e.domain)(t)
				p.reset()
				wantPeerGone(t, expectEvent(t, e.eq, fabric.EventShutdown).Err)
			})
		}
	})
}

func TestOnePeerGetsAQuarterOfASharedQueue(t *testing.T) {
	const maxHeld = 64 << 10
	small := rawFrame(wire.Header{Op: wire.Msg, Payload: 1 << 10}, make([]byte, 1<<10))
	overfill := func(t *testing.T, e *end, p *rawPeer) {
		p.write(bytes.Repeat(small, 60))
		eventually(t, "reading pauses", func() bool { return e.Stats().RecvStalls > 0 })
	}
	ways := map[string]func(t *testing.T, e *end, p *rawPeer){
		"by flooding": overfill,
		"by hanging up": func(t *testing.T, e *end, p *rawPeer) {
			overfill(t, e, p)
			p.hangUp()
			expectEvent(t, e.eq, fabric.EventShutdown)
		},
		"through a canceled receive": func(t *testing.T, e *end, p *rawPeer) {
			check(t, e.PostRecv(make([]byte, maxHeld), 1))
			p.send(wire.Header{Op: wire.Msg, Payload: maxHeld - 256}, []byte{1})
			p.awaitTaken(e.domain)
			e.Cancel(1)
		},
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for name, takeMemory := range ways {
			t.Run(name, func(t *testing.T) {
				e := newEnd(t, config)
				e.config.RecvQueue = must(e.domain.NewRecvQueue(fabric.RecvQueueConfig{CQ: e.cq, MaxHeld: maxHeld}))
				takeMemory(t, e, connectRaw(t, e, rawStock))
				if held := e.domain.Stats().HeldBytes; held > maxHeld/4 {
					t.Fatalf("one peer holds %d of the queue's %d bytes", held, maxHeld)
				}
				// Another peer's unmatched message still finds room, or it would get no ack.
				other, _ := loopedPair(t, e.domain, fabric.EndpointConfig{Queues: e.config.Queues})
				check(t, other.SendMsg(bounded(t), msg.Send{Bufs: [][]byte{make([]byte, 4<<10)}, Tagged: true, Level: op.Delivered}))
			})
		}
	})
}

func TestReconnectingEarnsAPeerNoMoreOfASharedQueue(t *testing.T) {
	const maxHeld, size = 64 << 10, 15 << 10
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		d := openDomain(t, config)
		shared := must(d.NewRecvQueue(fabric.RecvQueueConfig{MaxHeld: maxHeld}))
		rdm := must(d.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Queues: fabric.Queues{RecvQueue: shared}}))
		for restarts := range uint32(4) {
			p := rawDial(t, rdm.Addr())
			p.write((&wire.Control{Type: wire.Request, Data: wire.Greeting{Port: 1, PID: restarts + 1}.Encode()}).Append(nil))
			p.expectControl(wire.Response)
			before := d.Stats()
			p.send(wire.Header{Op: wire.Tag, Payload: size}, make([]byte, size))
			eventually(t, "the message is held or waits", func() bool { return d.Stats().HeldMessages > before.HeldMessages })
			if held := d.Stats().HeldBytes; held > maxHeld/4 {
				t.Fatalf("after %d restarts, one peer holds %d of the queue's %d bytes", restarts, held, maxHeld)
			}
			check(t, p.conn.Close())
		}
	})
}
