package msg_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// envelope is a message or a receive, in a model that searches plain lists.
type envelope struct {
	id, tag, ignore uint64
	tagged          bool
	peer            op.Peer
}

func (r envelope) accepts(m envelope) bool {
	return r.tagged == m.tagged && r.tag|r.ignore == m.tag|r.ignore && (r.peer == op.AnyPeer || r.peer == m.peer)
}

// matcher does the same to a real queue and to the model, and compares them.
type matcher struct {
	t            *testing.T
	rx           *testlink.Host
	senders      []end
	held, posted []envelope
	deepest      int // the most held messages that a match has passed over
}

func (x *matcher) send(from end, m envelope) {
	m.peer = from.Peer
	o := from.Op(xfer.Send, 0)
	o.Tag, o.Tagged, o.Data, o.HasData = m.tag, m.tagged, m.id, true
	from.Link.Post(o)
	from.Settle()
	if i := slices.IndexFunc(x.posted, func(r envelope) bool { return r.accepts(m) }); i >= 0 {
		x.matched(x.posted[i], m)
		x.posted = slices.Delete(x.posted, i, i+1)
	} else {
		x.rx.Completions(0)
		x.held = append(x.held, m)
	}
}

func (x *matcher) post(r envelope) {
	if r.ignore != 0 || r.peer != op.AnyPeer || !x.rx.Queue.PostFast(nil, r.id, r.tag, r.tagged, op.AnyPeer, &x.rx.Stats) {
		o := x.rx.Op(xfer.Recv, r.id)
		o.Tag, o.Ignore, o.Tagged, o.Peer = r.tag, r.ignore, r.tagged, r.peer
		x.rx.Queue.Post(o)
	}
	if i := slices.IndexFunc(x.held, r.accepts); i >= 0 {
		x.matched(r, x.held[i])
		x.held, x.deepest = slices.Delete(x.held, i, i+1), max(x.deepest, i)
	} else {
		x.rx.Completions(0)
		x.posted = append(x.posted, r)
	}
}

func (x *matcher) matched(r, m envelope) {
	if c := x.rx.Completions(1)[0]; c.Err != nil || c.ID != r.id || c.Data != m.id || c.Tag != m.tag || c.Peer != m.peer {
		x.t.Fatalf("got %+v, want receive %+v with message %+v", c, r, m)
	}
}

func TestEarliestMatchWins(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			x := matcher{t: t, rx: testlink.NewHost(t, testlink.Roomy)}
			for range 3 {
				tx, _ := connect(t, x.rx, testlink.Ringfab(1<<20, 1000))
				x.senders = append(x.senders, tx)
			}
			for id := range uint64(1500) {
				e, peer := envelope{id: id, tagged: random.IntN(5) > 0}, x.senders[random.IntN(3)]
				if e.tagged {
					e.tag = random.Uint64N(32)
				}
				// Messages and receives lead by turns, so that both lists grow long.
				if messagesLead := id/250%2 == seed%2; messagesLead == (random.IntN(10) > 0) {
					x.send(peer, e)
					continue
				}
				if random.IntN(2) == 0 {
					e.peer = peer.Peer
				}
				if e.tagged && random.IntN(3) == 0 {
					e.ignore = random.Uint64N(32)
				}
				x.post(e)
			}
			if x.deepest <= msg.ShortSearch {
				t.Errorf("no search passed more than %d messages", x.deepest)
			}
		})
	}
}

func TestDiscard(t *testing.T) {
	for _, size := range []int{100, large} {
		for _, when := range []string{"now", "on arrival"} {
			t.Run(fmt.Sprint(size, " ", when), func(t *testing.T) {
				tx, rx := pair(t)
				tx.send(2, pattern(0, size))
				tx.send(1, pattern(1, size))
				tx.send(1, pattern(2, size))
				if when == "now" {
					tx.Settle()
				}
				o := rx.Pool.Get(xfer.Discard)
				o.Tag, o.Tagged, o.Stats = 1, true, &rx.Stats
				rx.Queue.Post(o)
				tx.Settle()
				rx.Completions(0)
				if _, discards := rx.Queue.Pending(); discards.Len() != 0 {
					t.Error("the discard still waits")
				}
				rx.expect(1, pattern(2, size))
				rx.expect(2, pattern(0, size))
				rx.wantHeld(0, 0)
				for _, c := range tx.Completions(3) {
					if c.Err != nil {
						t.Errorf("a send failed: %v", c.Err)
					}
				}
				tx.spent()
			})
		}
	}
}
