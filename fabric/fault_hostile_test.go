package fabric_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// Where a frame header keeps the fields that Encode works out for itself.
const (
	offsetOp, offsetRanges, offsetHeaderSize = 1, 5, 6
	offsetSize                               = 8
)

func forgeByte(h wire.Header, offset int, value byte) []byte {
	b := rawFrame(h, nil)
	b[offset] = value
	return b
}

func forgeSize(h wire.Header, size uint64) []byte {
	b := rawFrame(h, nil)
	binary.NativeEndian.PutUint64(b[offsetSize:], size)
	return b
}

func rawFrames(headers ...wire.Header) (b []byte) {
	for _, h := range headers {
		b = append(b, rawFrame(h, nil)...)
	}
	return b
}

// forbiddenFrames are each a protocol error on a new connection between ringfab ends.
func forbiddenFrames() map[string][]byte {
	message, read := wire.Header{Op: wire.Msg}, wire.Header{Op: wire.ReadRequest, IOVs: []wire.IOV{{Len: 1}}}
	announce := wire.Header{Op: wire.Announce, Code: 1, Count: 8}
	return map[string][]byte{
		"header of no bytes":         forgeByte(message, offsetHeaderSize, 0),
		"header too short":           forgeByte(message, offsetHeaderSize, wire.MinHeader-1),
		"header too long":            forgeByte(message, offsetHeaderSize, wire.MaxHeader+1),
		"header without its tag":     forgeByte(message, offsetOp, byte(wire.Tag)),
		"header without its CQ data": forgeByte(message, 2, byte(wire.FlagData))[:wire.MinHeader],
		"unknown op":                 forgeByte(message, offsetOp, 200),
		"size of zero":               forgeSize(message, 0),
		"size below the header":      forgeSize(message, wire.MinHeader-1),
		"size of 2^63":               forgeSize(message, 1<<63),
		"size of 2^64-1":             forgeSize(message, math.MaxUint64),
		"read with a payload":        forgeSize(read, 41),
		"too many ranges":            forgeByte(read, offsetRanges, 255),
		"more ranges than header":    forgeByte(read, offsetRanges, 2),
		"read lengths overflow":      rawFrames(wire.Header{Op: wire.ReadRequest, IOVs: slices.Repeat([]wire.IOV{{Len: 1 << 62}}, 4)}),
		"write lengths wrap":         rawFrames(wire.Header{Op: wire.Write, Payload: 8, IOVs: []wire.IOV{{Len: math.MaxUint64}, {Len: 9}}}),
		"write beyond its ranges":    rawFrames(wire.Header{Op: wire.Write, Payload: 9, IOVs: []wire.IOV{{Len: 8}}}),
		"atomic on no range":         rawFrames(wire.Header{Op: wire.Atomic}),
		"atomic on 3 bytes":          rawFrames(wire.Header{Op: wire.Atomic, IOVs: []wire.IOV{{Len: 3}}}),
		"announce of 2^63":           rawFrames(wire.Header{Op: wire.Announce, Count: 1 << 63}),
		"announce twice":             rawFrames(announce, announce),
		"body before its clear":      rawFrames(announce, wire.Header{Op: wire.Body, Code: 1, Payload: 8}),

		"unasked ack":                     rawFrames(wire.Header{Op: wire.Ack}),
		"unasked response":                rawFrames(wire.Header{Op: wire.ReadResponse, Payload: 8}),
		"unasked answer":                  rawFrames(wire.Header{Op: wire.Answer}),
		"unasked refusal":                 rawFrames(wire.Header{Op: wire.Refuse, Flags: wire.FlagAck, Code: uint8(wire.BadKey), Count: 1}),
		"unasked refusal of Local writes": rawFrames(wire.Header{Op: wire.Refuse, Code: uint8(wire.BadKey), Count: 1}),
		"unasked clear":                   rawFrames(wire.Header{Op: wire.Clear, Code: 1}),
		"unasked body":                    rawFrames(wire.Header{Op: wire.Body, Code: 1}),
		"unasked withdrawal":              rawFrames(wire.Header{Op: wire.Withdraw, Code: 1}),
		"unasked confirmation":            rawFrames(wire.Header{Op: wire.Confirm}),
		"unasked farewell":                rawFrames(wire.Header{Op: wire.Farewell}),
		"credit never spent":              rawFrames(wire.Header{Op: wire.Credit, Count: 1}),
		"credit that wraps":               rawFrames(wire.Header{Op: wire.Credit, Count: math.MaxUint64}),
		"goodbye twice":                   rawFrames(wire.Header{Op: wire.Goodbye}, wire.Header{Op: wire.Goodbye}),
	}
}

// expectProtocolError sends bytes that must end the connection. A hang-up follows,
// so that a library which took them fails the test instead of stalling it.
func expectProtocolError(t *testing.T, e *end, p *rawPeer, b []byte) {
	t.Helper()
	p.write(b)
	_ = p.conn.CloseWrite() // the library may have reset the connection by now
	wantErr(t, expectEvent(t, e.eq, fabric.EventShutdown).Err, op.ErrProtocol)
	p.expectHangUp()
}

func TestForbiddenFramesEndOnlyTheirConnection(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		d := openDomain(t, config)
		othersGoOn := newBystander(t, d)
		try := func(name string, features wire.Features, frame []byte) {
			t.Run(name, func(t *testing.T) {
				e := &end{domain: d, cq: must(d.NewCQ(fabric.CQConfig{})), eq: must(d.NewEQ())}
				e.config.CQ, e.config.EQ = e.cq, e.eq
				expectProtocolError(t, e, connectRaw(t, e, features), frame)
				expectNone(t, e.cq)
				othersGoOn(t)
			})
		}
		for name, frame := range forbiddenFrames() {
			try(name, rawExtended, frame)
		}
		atomic := wire.Header{Op: wire.Atomic, Code: uint8(rma.Add), IOVs: []wire.IOV{{Len: 8}}}
		try("tag from a stock peer", rawStock, rawFrames(wire.Header{Op: wire.Tag}))
		try("rendezvous from a stock peer", rawStock, rawFrames(wire.Header{Op: wire.Announce, Flags: wire.FlagUntagged}))
		try("extension from a stock peer", rawStock, rawFrames(wire.Header{Op: wire.Goodbye}))
		try("atomic that was not agreed", wire.FeatureExtended, rawFrames(atomic))
		try("vector that was not agreed", rawExtended, rawFrame(wire.Header{Op: wire.Vector, IOVs: atomic.IOVs, Value: uint64(wire.Int64), Payload: 8}, make([]byte, 8)))
	})
}

func TestAnswerThatDoesNotFitItsQuestionIsRefused(t *testing.T) {
	atomic := func(t *testing.T, e *end, p *rawPeer, _ []byte) {
		check(t, e.PostAtomic(rma.Atomic{Op: rma.Add, Remote: mr.Remote{Len: 8}, ID: 1}))
		p.expect(wire.Atomic)
	}
	rows := []struct {
		name   string
		size   int
		ask    func(t *testing.T, e *end, p *rawPeer, buf []byte)
		answer wire.Header
	}{
		{"response too long", 8, stallRead, wire.Header{Op: wire.ReadResponse, Payload: 9}},
		{"response too short", 8, stallRead, wire.Header{Op: wire.ReadResponse, Payload: 7}},
		{"response with no room for its trailer", 0, stallRead, wire.Header{Op: wire.ReadResponse, Flags: wire.FlagTrailer}},
		{"read answered without bytes", 8, stallRead, wire.Header{Op: wire.Answer}},
		{"read acked", 8, stallRead, wire.Header{Op: wire.Ack}},
		{"atomic given a response", 8, atomic, wire.Header{Op: wire.ReadResponse, Payload: 8}},
		{"write given a response", 8, stallWrite, wire.Header{Op: wire.ReadResponse, Payload: 8}},
		{"write acked before it is sent", stallSize, stallWrite, wire.Header{Op: wire.Ack}},
		{"write refused for no reason", 8, stallWrite, wire.Header{Op: wire.Refuse, Flags: wire.FlagAck}},
		{"send refused like a write", 8, stallSend, wire.Header{Op: wire.Refuse, Flags: wire.FlagAck, Code: uint8(wire.BadKey)}},
		{"announcement acked", announcedSize, stallAnnounce, wire.Header{Op: wire.Ack}},
		{"body longer than announced", 8, stallCleared, wire.Header{Op: wire.Body, Code: 1, Payload: 9}},
		{"body of another message", 8, stallCleared, wire.Header{Op: wire.Body, Code: 2, Payload: 8}},
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, row := range rows {
			t.Run(row.name, func(t *testing.T) {
				e := newEnd(t, config)
				p, buf := connectRaw(t, e, rawExtended), make([]byte, row.size+1)
				row.ask(t, e, p, buf[:row.size])
				expectProtocolError(t, e, p, rawFrame(row.answer, pattern(row.answer.Payload, 1)))
				wantErr(t, nextCompletion(t, e.cq).Err, op.ErrProtocol)
				if !bytes.Equal(buf, make([]byte, len(buf))) {
					t.Error("the answer changed the buffer")
				}
			})
		}
	})
}

func TestRangesThatLeaveARegionTouchNothing(t *testing.T) {
	const size = 64
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		p, memory := connectRaw(t, e, rawExtended), make([]byte, 3*size)
		for _, virtual := range []bool{false, true} {
			remote := must(e.RegisterWith(memory[size:2*size], anyAccess, mr.Options{VirtualAddress: virtual})).Remote()
			for _, offset := range []uint64{size - 7, size, 1 << 32, 1<<63 - 4, 1 << 63, math.MaxUint64 - 7, math.MaxUint64} {
				good, bad := rawRanges(remote, 8)[0], wire.IOV{Addr: remote.Addr + offset, Len: 8, Key: remote.Key}
				p.send(wire.Header{Op: wire.Write, Flags: wire.FlagAck, Payload: 16, IOVs: []wire.IOV{good, bad}}, pattern(16, 1))
				p.send(wire.Header{Op: wire.ReadRequest, IOVs: []wire.IOV{good, bad}}, nil)
				p.send(wire.Header{Op: wire.Atomic, Code: uint8(rma.Swap), Value: 1, IOVs: []wire.IOV{bad}}, nil)
				for _, answer := range []wire.Op{wire.Refuse, wire.Answer, wire.Answer} {
					wantErr(t, wire.Status(p.expect(answer).Code).Err(), op.ErrOutOfBounds)
				}
			}
			p.send(wire.Header{Op: wire.ReadRequest, IOVs: rawRanges(remote, 1<<62)}, nil)
			wantErr(t, wire.Status(p.expect(wire.Answer).Code).Err(), op.ErrOutOfBounds)
		}
		if !bytes.Equal(memory, make([]byte, len(memory))) {
			t.Error("a refused access changed memory")
		}
	})
}
