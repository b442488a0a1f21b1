package fabric_test

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// scriptedOptions leave no timer to disturb a script.
var scriptedOptions = cm.Options{ConnectTimeout: -1, ShutdownTimeout: -1, PeerTimeout: -1}

// playOut ends the peer's bytes, and requires the library to close the connection.
func playOut(t *testing.T, peer *scriptedEngine, turn func()) {
	t.Helper()
	peer.peerClosed = true
	for turns := len(peer.inbound) + 10000; !peer.closed; turns-- {
		if turn(); turns == 0 {
			t.Fatalf("the connection outlives its peer, with %d bytes unread", len(peer.inbound))
		}
	}
}

// FuzzHandshake plays the same bytes to a client, a listener and a connectionless endpoint.
func FuzzHandshake(f *testing.F) {
	greeting := wire.Greeting{Version: wire.RDMRendezvous, Port: 2, PID: 1}.Encode()
	for _, kind := range []wire.ControlType{wire.Request, wire.Response, wire.Nack} {
		for _, features := range []wire.Features{rawStock, rawExtended, rawExtended | wire.FeatureConfirm} {
			c := wire.Control{Type: kind, Features: features, Window: rawWindow, Data: greeting}
			f.Add(c.Append(nil), uint8(0))
			f.Add(append(c.Append(nil), rawFrames(wire.Header{Op: wire.Tag}, wire.Header{Op: wire.Goodbye})...), uint8(39))
		}
	}
	f.Add((&wire.Control{Features: rawExtended, Window: rawWindow, Context: 1, Data: greeting}).Append(nil), uint8(0))
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"), uint8(255))
	f.Fuzz(func(t *testing.T, stream []byte, chunk uint8) {
		var first wire.Control
		size, _ := first.Decode(stream)
		for _, role := range []string{"client", "listener", "connectionless"} {
			peer := newScriptedEngine()
			peer.inbound, peer.readLimit = stream, int(chunk)+1
			d := fabric.OpenOn(fabric.Config{ManualProgress: true}, peer)
			config, wanted := fabric.EndpointConfig{EQ: must(d.NewEQ()), Conn: scriptedOptions}, wire.Request
			switch role {
			case "client":
				must(d.PostDial(scriptedRemote, config))
				wanted = wire.Response
			case "listener":
				must(d.Listen(scriptedLocal.String(), fabric.ListenConfig{EQ: config.EQ, Conn: scriptedOptions}))
			default:
				must(d.OpenRDM(scriptedLocal.String(), fabric.RDMConfig{Conn: scriptedOptions}))
			}
			playOut(t, peer, func() {
				var events [1]fabric.Event
				must(config.EQ.Poll(events[:]))
				if events[0].Kind == fabric.EventRequest {
					_, _ = events[0].Request.PostAccept(nil, config) // the client may have gone
				}
				heard := events[0].Kind == fabric.EventRequest || events[0].Kind == fabric.EventConnected
				if (heard || d.Stats().Connections > 0) && (size == 0 || first.Type != wanted) {
					t.Fatalf("the %s took junk for a handshake", role)
				}
			})
			check(t, d.Close())
		}
	})
}

// fuzzSizes lie on both sides of the limits for copying, direct reads and the backlog.
var fuzzSizes = [...]int{0, 8, 100, 3000, 8 << 10, 8<<10 + 1, 16 << 10, 20000}

const fuzzRegionKey, fuzzGuard = 1, 64

// fuzzRun is an endpoint whose program and whose peer both follow a script.
type fuzzRun struct {
	*end
	t      *testing.T
	peer   *scriptedEngine
	region *fabric.Region
	file   *fabric.Region
	memory []byte // the region, between guards

	unsent    []byte   // the peer's bytes that have not arrived yet
	announced [256]int // the length of each of its rendezvous
	heard     uint64   // frames
	nextID    uint64
	lent      map[uint64][]byte
	returned  [][]byte
}

func newFuzzRun(t *testing.T, features wire.Features) *fuzzRun {
	r := &fuzzRun{end: &end{}, t: t, peer: newScriptedEngine(), lent: map[uint64][]byte{}}
	r.domain = fabric.OpenOn(fabric.Config{ManualProgress: true}, r.peer)
	r.cq, r.eq = must(r.domain.NewCQ(fabric.CQConfig{Size: 8})), must(r.domain.NewEQ())
	r.memory = make([]byte, fuzzSizes[len(fuzzSizes)-1]+2*fuzzGuard)
	scribble(r.memory)
	granted := r.memory[fuzzGuard : len(r.memory)-fuzzGuard]
	clear(granted)
	r.region = must(r.domain.RegisterWith(granted, anyAccess, mr.Options{Key: fuzzRegionKey, UseKey: true}))
	r.file = must(r.domain.RegisterFile(fuzzFile(len(granted)), readWrite, mr.Options{Key: fuzzRegionKey + 1, UseKey: true}))
	r.Endpoint = must(r.domain.PostDial(scriptedRemote, fabric.EndpointConfig{
		Queues: fabric.Queues{CQ: r.cq, Backlog: 18 << 10}, EQ: r.eq, Conn: scriptedOptions,
	}))
	r.peer.inbound = (&wire.Control{Type: wire.Response, Features: features, Window: 18 << 10}).Append(nil)
	for len(r.peer.inbound) > 0 || len(r.peer.outbound) == 0 {
		r.domain.Progress()
	}
	r.peer.outbound = nil
	return r
}

// fuzzFile is a range of the scripted device's file.
func fuzzFile(n int) mr.FileRange { return mr.FileRange{File: os.Stdin, Len: int64(n)} }

// post starts the operation that arg describes, on a buffer with a guard behind it.
func (r *fuzzRun) post(kind, arg byte) {
	size, id, flag := fuzzSizes[arg%8], r.nextID, arg&8 != 0
	whole := make([]byte, size+fuzzGuard)
	scribble(whole[size:])
	bufs, level := [][]byte{whole[:size/2], whole[size/2 : size]}, op.Level(arg>>4%3)
	var err error
	switch kind % 9 {
	case 0, 1:
		err = r.PostRecvMsg(msg.Recv{Bufs: bufs, ID: id, Tagged: flag})
	case 2:
		err = r.PostRecvMsg(msg.Recv{Bufs: [][]byte{whole[:size]}, ID: id, Multi: true, MinFree: 8})
	case 3:
		err = r.PostSendMsg(msg.Send{Bufs: bufs, ID: id, Tagged: flag, Level: level})
	case 4:
		err = r.PostWriteMsg(rma.Write{Bufs: bufs, Remotes: []mr.Remote{rawRemote}, ID: id, Level: level})
	case 5:
		err = r.PostReadMsg(rma.Read{Bufs: bufs, Remotes: []mr.Remote{rawRemote}, ID: id})
	case 7:
		err = r.PostWriteMsg(rma.Write{File: fuzzFile(size), Remotes: []mr.Remote{rawRemote}, ID: id, Unordered: flag})
	case 8:
		err = r.PostReadMsg(rma.Read{File: fuzzFile(size), Remotes: []mr.Remote{rawRemote}, ID: id, Unordered: flag})
	default:
		err = r.PostAtomic(rma.Atomic{Op: rma.Add, Remote: mr.Remote{Len: 8}, ID: id})
	}
	if err == nil {
		r.lent[id] = whole
		r.nextID++
	}
}

// frame adds a well-formed frame, which random bytes would seldom be, to what the peer sends.
func (r *fuzzRun) frame(kind, arg byte) {
	size := fuzzSizes[arg%8]
	h := wire.Header{Op: wire.Op(kind) % (wire.Ack + 1), Count: uint64(size), Code: arg >> 6}
	for bit, flag := range []wire.Flags{wire.FlagAck, wire.FlagData, wire.FlagUntagged | wire.FlagTrailer} {
		if arg&(8<<bit) != 0 {
			h.Flags |= flag
		}
	}
	switch h.IOVs = rawRanges([]*fabric.Region{r.region, r.file}[arg>>6&1].Remote(), size); h.Op {
	case wire.Msg, wire.Tag, wire.Write:
		if h.Payload, h.Code = size, 0; arg>>7 != 0 {
			h.Flags |= [...]wire.Flags{wire.FlagCommit, wire.FlagLoose, wire.FlagUnordered}[size%3]
		}
	case wire.Defer, wire.Outcome, wire.Abandon:
		h.Count = uint64(arg % 8)
	case wire.Piece:
		h.Payload, h.Count = size, uint64(arg>>3%8)
	case wire.Announce:
		r.announced[h.Code] = size
	case wire.Body:
		h.Payload = size
	case wire.Vector:
		h.Payload, h.Value, h.Code = size, uint64(wire.Int32)+uint64(arg>>3%6), arg>>4
	case wire.ReadResponse:
		h.Payload = size + int(arg>>5&1)
	}
	r.queue(h)
}

func (r *fuzzRun) queue(h wire.Header) {
	r.unsent = append(r.unsent, rawFrame(h, bytes.Repeat([]byte{1}, h.Payload))...)
}

// hear checks the library's next frame, as far as it has come, and takes it if it is whole.
func (r *fuzzRun) hear() (h wire.Header, whole bool) {
	out := r.peer.outbound
	n, err := h.Decode(out, false)
	if check(r.t, err); n == 0 {
		return h, false
	}
	payload := out[n:min(n+h.Payload, len(out))]
	if bytes.Contains(payload, bytes.Repeat([]byte{reclaimedByte}, fuzzGuard/2)) {
		r.t.Fatalf("a frame of op %d has bytes from memory that the library does not own", h.Op)
	}
	if whole = len(payload) == h.Payload; whole {
		r.peer.outbound = out[n+h.Payload:]
		r.heard++
	}
	return h, whole
}

// answer has the peer behave for once, which takes a script past the first exchange.
func (r *fuzzRun) answer(late bool) {
	for h, whole := r.hear(); whole; h, whole = r.hear() {
		if late && r.answerLate(&h) {
			continue
		}
		switch h.Op {
		case wire.Announce:
			r.queue(wire.Header{Op: wire.Clear, Code: h.Code})
		case wire.Clear:
			r.queue(wire.Header{Op: wire.Body, Code: h.Code, Payload: r.announced[h.Code]})
		case wire.ReadRequest:
			r.queue(wire.Header{Op: wire.ReadResponse, Payload: int(h.IOVs[0].Len)})
		case wire.Atomic:
			r.queue(wire.Header{Op: wire.Answer})
		case wire.Goodbye:
			r.queue(wire.Header{Op: wire.Farewell})
		default:
			if h.WantsAck() && h.Op != wire.Refuse {
				r.queue(wire.Header{Op: wire.Ack})
			}
		}
	}
}

// answerLate does so as a file region would, and reports false for a frame that is no access.
func (r *fuzzRun) answerLate(h *wire.Header) bool {
	switch {
	case h.Op == wire.ReadRequest && h.IOVs[0].Len > 1 && r.Caps()&cm.Extended != 0:
		r.queue(wire.Header{Op: wire.Defer, Code: wire.DeferReads, Count: 1})
		r.queue(wire.Header{Op: wire.Piece, Count: r.heard, Payload: 1})
		r.queue(wire.Header{Op: wire.Piece, Count: r.heard, Payload: int(h.IOVs[0].Len) - 1})
	case h.Op == wire.Write && h.WantsAck() && r.Caps()&cm.Extended != 0:
		r.queue(wire.Header{Op: wire.Defer, Code: wire.DeferWrites, Count: 1})
		r.queue(wire.Header{Op: wire.Outcome, Count: r.heard})
	default:
		return false
	}
	return true
}

func (r *fuzzRun) deliver(n int) {
	n = min(n, len(r.unsent))
	r.peer.inbound, r.unsent = append(r.peer.inbound, r.unsent[:n]...), r.unsent[n:]
}

// poll reads at most one completion, and reports whether there was one.
func (r *fuzzRun) poll() bool {
	var out [1]op.Completion
	n, _ := r.cq.Poll(out[:]) // it fails only when closed and empty
	c := out[0]
	if n == 0 || c.Kind == op.RemoteWrite || c.Kind == op.Refusal {
		return n > 0
	}
	whole, lent := r.lent[c.ID]
	size := len(whole) - fuzzGuard
	if !lent || !isScribbled(whole[size:]) || c.Len < 0 || (c.Len > size && c.Kind != op.Atomic) || errors.Is(c.Err, op.ErrQueueFull) {
		r.t.Fatalf("%+v comes twice, or overruns its %d bytes", c, size)
	}
	if c.Kind != op.Recv || c.Buf == nil { // a multi-receive keeps its buffer until its release
		scribble(whole)
		delete(r.lent, c.ID)
		r.returned = append(r.returned, whole)
	}
	return true
}

// A script's step is three bytes: one of these, and two arguments.
const (
	stepPost = iota
	stepFrame
	stepWholeFrame
	stepAnswer
	stepDeliver
	stepPoll
	stepCancel
	stepWriteRoom
	stepReadLimit
	stepEnd
	stepKinds
)

func (r *fuzzRun) step(kind, a, b byte) {
	switch kind % stepKinds {
	case stepPost:
		r.post(a, b)
	case stepFrame:
		r.frame(a, b)
	case stepWholeFrame:
		r.frame(a, b)
		r.deliver(len(r.unsent))
	case stepAnswer:
		r.answer(b > 127)
		r.deliver(int(a) << (b % 10))
	case stepDeliver:
		r.deliver(int(a) << (b % 8))
	case stepPoll:
		r.poll()
	case stepCancel:
		r.Cancel(r.nextID - 1 - uint64(a%8))
	case stepWriteRoom:
		r.peer.writeRoom = int(a) << (b % 12)
	case stepReadLimit:
		r.peer.readLimit = 16 + int(a)<<(b%8)
	case stepEnd:
		switch a % 4 {
		case 0:
			_ = r.PostShutdown() // the endpoint is not closed, so it cannot fail
		case 1:
			check(r.t, r.region.Close())
			scribble(r.memory)
			r.returned = append(r.returned, r.memory)
		case 2:
			check(r.t, r.file.Close())
		}
	}
	for range kind / stepKinds % 4 {
		r.domain.Progress()
	}
}

func (r *fuzzRun) finish() {
	t := r.t
	r.deliver(len(r.unsent))
	playOut(t, r.peer, func() { r.poll() })
	for r.poll() {
	}
	if s := r.Stats(); len(r.lent) > 0 || s.SendsPending != 0 || s.RecvsPosted != 0 {
		t.Fatalf("the connection has ended, but %d buffers have not come back: %+v", len(r.lent), s)
	}
	for _, buf := range append(r.returned, r.memory[:fuzzGuard], r.memory[len(r.memory)-fuzzGuard:]) {
		if !isScribbled(buf) {
			t.Fatal("memory that the library does not own was written to")
		}
	}
	check(t, r.Close())
	if s := r.Stats(); s.HeldMessages != 0 || s.HeldBytes != 0 {
		t.Fatalf("a closed endpoint holds %d messages in %d bytes", s.HeldMessages, s.HeldBytes)
	}
	for whole := true; whole; {
		_, whole = r.hear()
	}
}

// FuzzReceivePath feeds an endpoint a stream of any bytes and then frames, cut at
// any point, while its program posts, cancels and closes.
func FuzzReceivePath(f *testing.F) {
	const pass = 3 * stepKinds // added to a step, it has the domain work afterwards
	for _, frames := range forbiddenFrames() {
		f.Add(true, []byte{stepPost, 0, 1}, frames)
	}
	for size := range byte(len(fuzzSizes)) {
		for _, exchange := range [][]byte{
			{stepPost, 0, size, stepFrame, byte(wire.Msg), size, stepDeliver + pass, 40, 1, stepCancel, 0, 0, stepPost, 2, 7},
			{stepPost, 5, size, stepFrame, byte(wire.ReadResponse), size | 32, stepDeliver + pass, 20, 0, stepCancel, 0, 0},
			{stepPost + pass, 3, size | 32, stepWholeFrame + pass, byte(wire.Clear), 64, stepWholeFrame, byte(wire.Ack), 0},
			{stepWholeFrame + pass, byte(wire.Announce), size | 32, stepPost + pass, 2, 7, stepWholeFrame, byte(wire.Body), size},
			{stepWriteRoom, 50, 0, stepWholeFrame + pass, byte(wire.ReadRequest), size, stepEnd, 1, 0, stepWriteRoom + pass, 255, 11},
			{stepPost + pass, 8, size, stepPost + pass, 7, size, stepAnswer + pass, 60, 130, stepCancel, 1, 0, stepAnswer, 255, 139},
			{stepWholeFrame, byte(wire.Write), size | 64 | 8, stepWholeFrame + pass, byte(wire.Abandon), 1, stepEnd, 2, 0},
			{stepWholeFrame + pass, byte(wire.Vector), size | 16 | 32, stepFrame, byte(wire.Vector), size | 16, stepDeliver + pass, 52, 0, stepEnd, 1, 0},
			{stepFrame, byte(wire.Write), size | 24, stepDeliver + pass, 60, 0, stepEnd, 1, 0, stepEnd + pass, 0, 0},
		} {
			f.Add(size%4 != 0, exchange, []byte(nil))
		}
	}
	// Long scripts, in which the peer sends only frames that need no question.
	unasked := []wire.Op{wire.Msg, wire.Msg, wire.Tag, wire.Write, wire.ReadRequest}
	for seed := range uint64(100) {
		script := pattern(240, seed)
		for step := range slices.Chunk(script, 3) {
			if kind := step[0] % stepKinds; kind == stepFrame || kind == stepWholeFrame {
				step[1] = byte(unasked[int(step[1])%len(unasked)])
			} else if kind == stepEnd && step[2] > 32 {
				step[0] = stepPost
			}
		}
		f.Add(true, script, []byte(nil))
	}
	f.Fuzz(func(t *testing.T, extended bool, script, stream []byte) {
		features := rawStock
		if extended {
			features = rawExtended | wire.FeatureLanes | wire.FeatureFiles | wire.FeatureVectors
		}
		r := newFuzzRun(t, features)
		r.unsent = bytes.ReplaceAll(stream, []byte{reclaimedByte}, []byte{0}) // or the peer could write it and read it back
		for script = script[:min(len(script), 3*200)]; len(script) >= 3; script = script[3:] {
			r.step(script[0], script[1], script[2])
		}
		r.finish()
		check(t, r.domain.Close()) // not deferred: after a panic under the lock it would hang, and hide that
	})
}
