package cm_test

import (
	"cmp"
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// address returns one that is only ever compared. A higher host gives a higher one.
func address(host byte) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, host}), 7000)
}

// node is a roster, and a host for it on which nothing happens until the test says so.
type node struct {
	life.Roster
	t      *testing.T
	addr   netip.AddrPort
	seenAs netip.Addr // by those whom it dials
	stock  bool       // it neither asks for introductions nor gives them
	clock  testlink.Clock

	credential *life.Credential // nil without TLS
	vouched    bool

	last                *call // that it has dialled
	dials               int
	unwanted, sendsWait bool
	lost                map[life.Entry]error
	failed              map[life.Entry]error
	removed             []life.Entry
}

func newNode(t *testing.T, host byte, config life.RosterConfig) *node {
	n := &node{t: t, addr: address(host), seenAs: address(host).Addr(), lost: map[life.Entry]error{}, failed: map[life.Entry]error{}}
	config.Host, config.Clock, config.Addr.AddrPort, config.MaxPeers = (*nodeHost)(n), &n.clock, n.addr, cmp.Or(config.MaxPeers, 10)
	n.Roster = cm.NewRoster(config)
	return n
}

func plainNode(t *testing.T, host byte) *node { return newNode(t, host, life.RosterConfig{}) }

func (n *node) insert(addr netip.AddrPort) life.Entry {
	n.t.Helper()
	e, err := n.Insert(life.Address{AddrPort: addr})
	if err != nil {
		n.t.Fatal(err)
	}
	return e
}

// dial begins an attempt at an address, which leads to a server.
func (n *node) dial(addr netip.AddrPort, server *node) *call {
	n.t.Helper()
	if err := n.insert(addr).Connect(); err != nil {
		n.t.Fatal(err)
	}
	n.last.server = server
	return n.last
}

// connect is dial, with the whole handshake.
func (n *node) connect(server *node) *call {
	n.t.Helper()
	return n.dial(server.addr, server).finish().want(accepted)
}

type nodeHost node

func (h *nodeHost) Dial(e life.Entry, _ netip.AddrPort, _ time.Time) (life.Connection, error) {
	h.dials++
	c := &call{client: (*node)(h), from: netip.AddrPortFrom(h.seenAs, nextPort())}
	c.data = e.Greeting(c.from.Port())
	c.near, h.last = end{entry: e, source: h.addr.Addr()}, c
	return &c.near, nil
}

func (h *nodeHost) Accept(e life.Entry, r life.Request, greeting []byte) error {
	c := r.(*call)
	c.answer, c.data, c.far.entry = accepted, greeting, e
	e.Established(&c.far)
	return nil
}

func (h *nodeHost) AcceptLoopback(_ life.Entry, r life.Request, greeting []byte) {
	r.(*call).answer, r.(*call).data = looped, greeting
}

func (h *nodeHost) Waiting(e life.Entry) (sends, recvs bool) {
	return h.sendsWait, !h.unwanted && e.State() != life.Idle
}

func (h *nodeHost) Connected(e life.Entry, _ life.Connection)         { delete(h.lost, e) }
func (h *nodeHost) Lost(e life.Entry, _ life.Connection, cause error) { h.lost[e] = cause }
func (h *nodeHost) Failed(e life.Entry, cause error)                  { h.failed[e] = cause }
func (h *nodeHost) Renamed(life.Entry)                                {}
func (h *nodeHost) Removed(e life.Entry, _ error)                     { h.removed = append(h.removed, e) }

var lastPort uint16 = 40000

func nextPort() uint16 {
	lastPort++
	return lastPort
}

// end is one side of a call.
type end struct {
	shown              *life.Credential // by the other end
	entry              life.Entry
	source             netip.Addr
	cause              error
	shutDown, parted   bool
	probed, unanswered bool
}

func (e *end) Source() netip.Addr           { return e.source }
func (e *end) Credential() *life.Credential { return e.shown }
func (e *end) Shutdown()                    { e.shutDown = true }
func (e *end) Parted() bool                 { return e.parted }

func (e *end) Abort(cause error) {
	if e.cause == nil {
		e.cause = cause
		e.entry.Ended(e, cause)
	}
}

func (e *end) Probe() func() bool {
	e.probed = true
	return func() bool { return e.cause == nil && !e.unanswered }
}

type answer string

const (
	none       answer = ""
	introduced answer = "introduced"
	accepted   answer = "accepted"
	looped     answer = "looped"
	crossed    answer = "crossed"
	closing    answer = "closing"
	refused    answer = "refused"
)

// call is a handshake, and then a connection.
type call struct {
	client, server *node
	near, far      end
	from           netip.AddrPort
	data           []byte // that is under way
	answer         answer
	second         bool
	refusal        error
}

func (c *call) Introduce(data []byte) { c.answer, c.data = introduced, data }

func (c *call) Refuse(reason wire.Reason, _ []byte, cause error) {
	c.answer, c.refusal = map[wire.Reason]answer{wire.Crossed: crossed, wire.Closing: closing, wire.Rejected: refused, wire.NotOffered: refused, wire.Mistrusted: refused}[reason], cause
}

// ask brings the request to the server.
func (c *call) ask() *call {
	c.answer = none
	c.near.shown, c.far.shown = c.server.credential, c.client.credential
	c.server.Requested(c, life.Hello{
		Data: c.data, AsksWho: !c.client.stock && !c.server.stock, Introduced: c.second, From: c.from, To: c.server.addr,
		Credential: c.client.credential, Vouched: c.client.vouched,
	})
	return c
}

// hear brings the answer to the client.
func (c *call) hear() *call {
	switch c.answer {
	case none:
	case introduced:
		c.data, c.second = c.near.entry.Introduced(c.data), true
	case accepted, looped:
		e, err := c.near.entry.Answered(c.data)
		if err != nil {
			c.client.t.Fatal(err)
		}
		c.near.entry = e
		e.Established(&c.near)
	default:
		c.near.Abort(op.ErrRejected)
	}
	return c
}

func (c *call) finish() *call {
	if c.ask().hear(); c.answer == introduced && c.near.cause == nil {
		c.ask().hear()
	}
	return c
}

// await lets a contest take its course.
func (c *call) await() *call {
	c.want(none).server.clock.Advance(2 * time.Second)
	return c.hear()
}

func (c *call) want(want answer) *call {
	c.client.t.Helper()
	if c.answer != want {
		c.client.t.Fatalf("the answer is %q (%v), want %q", c.answer, c.refusal, want)
	}
	return c
}

// drop ends the connection at both sides.
func (c *call) drop() *call {
	c.near.Abort(op.ErrReset)
	c.far.Abort(op.ErrReset)
	return c
}

func wantState(t *testing.T, want life.State, entries ...life.Entry) {
	t.Helper()
	for i, e := range entries {
		if e.State() != want {
			t.Fatalf("entry %d is in state %d, want %d", i, e.State(), want)
		}
	}
}

func wantErr(t *testing.T, err error, wanted ...error) {
	t.Helper()
	for _, want := range wanted {
		if !errors.Is(err, want) {
			t.Fatalf("got error %v, want one that is %q", err, want)
		}
	}
}
