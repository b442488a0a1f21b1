package xfer

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

const (
	small  = 8
	large  = wire.CopyLimit + 1 // leaves from the caller's buffer
	plenty = 1 << 30
)

var (
	errCause = errors.New("the cause")
	ringfab  = Terms{Features: wire.FeatureExtended | wire.FeatureTagged, Theirs: Grant{Window: 1 << 20, Announcements: 16}}
	stock    = Terms{Features: wire.FeatureTagged}
)

// fakeWriter keeps all that is queued, and has room for a set number of frames.
type fakeWriter struct {
	bytes   []byte
	room    int
	lent    bool        // the kernel holds whatever was referred to
	copied  [][2]uint64 // what CopyUnsent was asked for
	wakes   int
	aborted error
}

func (w *fakeWriter) Room() bool { return w.room > 0 }

func (w *fakeWriter) Reserve(n int) []byte {
	if w.room--; w.room < 0 {
		panic("a frame was queued without room")
	}
	w.bytes = append(w.bytes, make([]byte, n)...)
	return w.bytes[len(w.bytes)-n:]
}

func (w *fakeWriter) TryReserve(n int) []byte {
	if !w.Room() {
		return nil
	}
	return w.Reserve(n)
}

func (w *fakeWriter) AppendRef(p []byte, _ bool) bool {
	w.bytes = append(w.bytes, p...)
	return w.lent
}

func (w *fakeWriter) CopyUnsent(from, to uint64) bool {
	w.copied = append(w.copied, [2]uint64{from, to})
	return !w.lent
}

func (w *fakeWriter) Unreserve(n int)                  { w.bytes = w.bytes[:len(w.bytes)-n] }
func (w *fakeWriter) Position() uint64                 { return uint64(len(w.bytes)) }
func (w *fakeWriter) Unsent(from, to uint64) int       { return int(to - from) }
func (w *fakeWriter) ZeroCopyPending(_, _ uint64) bool { return w.lent }
func (w *fakeWriter) ZeroUnsent(from, to uint64)       { clear(w.bytes[from:to]) }
func (w *fakeWriter) Wake()                            { w.wakes++ }
func (w *fakeWriter) Resume()                          {}
func (w *fakeWriter) Expect()                          {}
func (w *fakeWriter) Stripes() bool                    { return false }
func (w *fakeWriter) Splices() bool                    { return false }
func (w *fakeWriter) AppendPipe(int, int)              {}
func (w *fakeWriter) AppendZeros(n int)                { w.Reserve(n) }
func (w *fakeWriter) AppendStriped(p []byte)           { w.AppendRef(p, false) }
func (w *fakeWriter) Courteous() bool                  { return false }
func (w *fakeWriter) Abort(cause error)                { w.aborted = cause }

// fakeProtocol serves as both protocols, and frames each operation under its name.
type fakeProtocol struct {
	Messenger
	first     *Lane
	names     []string          // by id
	at        map[uint64]string // the name of the frame that starts at a position
	announces map[string]bool
	stalls    map[string]bool // sends that lack credit
	prepaid   *Op
	withdrawn int
	copied    *Op
	stops     int
}

var frameOf = [roles]wire.Op{
	Send: wire.Msg, Copy: wire.Body, Write: wire.Write, Flush: wire.Write,
	Read: wire.ReadRequest, Atomic: wire.Atomic, Response: wire.ReadResponse,
}

func (p *fakeProtocol) Start(o *Op) bool {
	lane := o.lane
	if lane == nil { // a response
		lane = p.first
	}
	name := p.names[o.ID]
	if p.stalls[name] {
		return false
	}
	if p.announces[name] && o.Index == 0 {
		o.Index = 1
		p.at[lane.Out.Position()] = name + "?"
		lane.Reserve(&wire.Header{Op: wire.Announce}, 0)
		lane.Announce(o)
		return true
	}
	h := wire.Header{Op: frameOf[o.Role], IOVs: []wire.IOV{{Len: uint64(o.Len)}}}
	if o.Role != Read && o.Role != Atomic {
		h.Payload = o.Len
	}
	p.at[lane.Out.Position()] = name
	lane.Emit(&h, o)
	return true
}

func (p *fakeProtocol) Prepay() *Op {
	o := p.prepaid
	p.prepaid = nil
	return o
}

func (p *fakeProtocol) Withdraw(_, copied *Op) { p.withdrawn, p.copied = p.withdrawn+1, copied }
func (p *fakeProtocol) Stop()                  { p.stops++ }

type fakeQueue struct {
	RecvQueue
	protocol *fakeProtocol
}

func (q fakeQueue) Attach(lane *Lane) Messenger {
	q.protocol.first = lane
	return q.protocol
}

type fakeMemory struct {
	Memory
	protocol *fakeProtocol
}

func (m fakeMemory) Attach(*Lane) Protocol { return m.protocol }

// rig is a link among fakes.
type rig struct {
	*Link
	t        *testing.T
	out      fakeWriter
	protocol fakeProtocol
	quota    cq.Quota
	seen     int // bytes of out that frames has returned
}

func connecting(t *testing.T) *rig {
	return &rig{
		Link: NewLink(Env{Pool: new(Pool), Stats: cq.NewStats(new(cq.Totals))}, 7),
		t:    t,
		out:  fakeWriter{room: plenty},
		protocol: fakeProtocol{
			names: []string{"copy"}, // which has no id
			at:    map[uint64]string{}, announces: map[string]bool{}, stalls: map[string]bool{},
		},
		quota: cq.Quota{CQ: &cq.CQ{Size: plenty}, Depth: plenty, Total: new(int)},
	}
}

func (r *rig) open(terms Terms) *rig {
	r.Open(terms, &r.out, fakeQueue{protocol: &r.protocol}, fakeMemory{protocol: &r.protocol})
	return r
}

func newRig(t *testing.T) *rig { return connecting(t).open(ringfab) }

func (r *rig) newOp(name string, role Role, size int) *Op {
	o := r.Pool.Get(role)
	o.ID, o.Len = uint64(len(r.protocol.names)), size
	o.Bufs.Add(slices.Repeat([]byte{name[0]}, size))
	r.protocol.names = append(r.protocol.names, name)
	return o
}

func tagged(o *Op) { o.Tagged = true }
func acked(o *Op)  { o.WantsAck = true }

func (r *rig) post(name string, role Role, size int, options ...func(*Op)) *Op {
	r.t.Helper()
	o := r.newOp(name, role, size)
	for _, set := range options {
		set(o)
	}
	if err := o.Admit(&r.quota, r.Stats); err != nil {
		r.t.Fatal(err)
	}
	r.Post(o)
	return o
}

// announce posts a send that waits for a Clear. Its Announce is named with a "?".
func (r *rig) announce(name string, options ...func(*Op)) *Op {
	r.protocol.announces[name] = true
	return r.post(name, Send, small, options...)
}

func (r *rig) respond(name string, size int) { r.Lane.QueueResponse(r.newOp(name, Response, size)) }

type frame struct {
	wire.Header
	name    string
	payload []byte
}

var controlNames = map[wire.Op]string{
	wire.Ack: "Ack", wire.Credit: "Credit", wire.Clear: "Clear", wire.Farewell: "Farewell",
}

// frames pumps with ample room, and returns what is new in the stream.
func (r *rig) frames() (frames []frame) {
	r.t.Helper()
	r.out.room = plenty
	r.Lane.Pump()
	for r.seen < len(r.out.bytes) {
		f := frame{name: r.protocol.at[uint64(r.seen)]}
		n, err := f.Decode(r.out.bytes[r.seen:], false)
		if n == 0 || err != nil {
			r.t.Fatalf("no frame at %d: %v", r.seen, err)
		}
		f.name += controlNames[f.Op]
		f.payload = r.out.bytes[r.seen+n:][:f.Payload]
		r.seen += n + f.Payload
		frames = append(frames, f)
	}
	return frames
}

func (r *rig) wantFrames(want string) {
	r.t.Helper()
	var names []string
	for _, f := range r.frames() {
		names = append(names, f.name)
	}
	if got := strings.Join(names, " "); got != want {
		r.t.Fatalf("frames %q, want %q", got, want)
	}
}

// wantDone checks the next completion, which is a success unless errors are given.
func (r *rig) wantDone(name string, errs ...error) {
	r.t.Helper()
	var c [1]op.Completion
	if r.quota.CQ.Read(c[:]) == 0 {
		r.t.Fatalf("%s has not completed", name)
	}
	got, err := r.protocol.names[c[0].ID], c[0].Err
	if got != name || (err == nil) != (len(errs) == 0) || slices.ContainsFunc(errs, func(e error) bool { return !errors.Is(err, e) }) {
		r.t.Fatalf("%s completed with %v, want %s with %v", got, err, name, errs)
	}
}

func (r *rig) wantNoneDone() {
	r.t.Helper()
	if n := r.quota.CQ.Len(); n > 0 {
		r.t.Fatalf("%d completions, want none", n)
	}
}

// wantClean checks that nothing is pending, and that no record has leaked.
func (r *rig) wantClean() {
	r.t.Helper()
	r.wantNoneDone()
	if !r.Settled() || r.quota.Pending != 0 || r.Pool.Taken != r.Pool.Returned {
		r.t.Fatalf("settled %v, %d pending, %d of %d records back", r.Settled(), r.quota.Pending, r.Pool.Returned, r.Pool.Taken)
	}
}

func (r *rig) sendAll() { r.Lane.Sent(r.out.Position()) }
