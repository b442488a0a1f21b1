package stream

import (
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

func (r *rig) addRails(c *conn, n int) (sockets []*fakeSocket) {
	for i := range n {
		s := &fakeSocket{Socket: engine.Socket{FD: len(r.kernel.sockets)}, space: plenty}
		r.kernel.sockets, sockets = append(r.kernel.sockets, s), append(sockets, s)
		if err := c.AddRail(uint8(1+i), Detached{fd: s.FD}, engine.Tuning{}); err != nil {
			r.t.Fatal(err)
		}
		c.UseRail(uint8(1 + i))
	}
	return sockets
}

func stripedHeader(payload int) (wire.Header, []byte) {
	h := wire.Header{Op: wire.Msg, Flags: wire.FlagStriped, Payload: payload}
	encoded := make([]byte, h.Size())
	h.Encode(encoded, 0, false)
	return h, encoded
}

func TestStripesArriveInOrderWhicheverRailIsFirst(t *testing.T) {
	r := newRig(t)
	from, to := r.connect(false), r.connect(false)
	out, in := r.addRails(from, 3), r.addRails(to, 3)
	to.app.fast = true
	payload := pattern(200_000)
	h, header := stripedHeader(len(payload))
	small, after := messages(false, 100_000, 100_000, 5) // so many bytes follow that the frame could pass for whole
	from.queue(string(header))
	from.AppendStriped(payload[:70_000])
	from.AppendStriped(payload[70_000:])
	from.AppendRef(small, false)
	r.settle()
	if from.app.sentUpTo != from.Position() || from.Buffered() != 0 {
		t.Fatalf("%d of %d bytes count as sent", from.app.sentUpTo, from.Position())
	}

	r.deliver(to, from.net.sent)
	for i, rail := range slices.Backward(out) {
		if len(rail.sent) < len(payload)/4 || len(to.app.got) > 0 {
			t.Fatalf("rail %d has %d bytes, and %d frames have come without them", i, len(rail.sent), len(to.app.got))
		}
		in[i].incoming = rail.sent
		r.settle()
	}
	if !to.received(append([]string{describe(&h, payload)}, after...)) {
		t.Errorf("%d frames arrived, and not as they were sent", len(to.app.got))
	}
}

func TestABadStripeOrABrokenRailEndsTheStream(t *testing.T) {
	for name, tc := range map[string]struct {
		stripe wire.Stripe
		want   error
	}{
		"no such rail": {wire.Stripe{Rail: 2, Len: 1}, op.ErrProtocol},
		"empty":        {wire.Stripe{Rail: 1}, op.ErrProtocol},
		"too long":     {wire.Stripe{Rail: 1, Len: 101}, op.ErrProtocol},
		"broken":       {wire.Stripe{Rail: 1, Len: 100}, io.EOF},
	} {
		r := newRig(t)
		c := r.connect(false)
		rail := r.addRails(c, 1)[0]
		rail.incoming, rail.readErr = pattern(50), io.EOF
		_, header := stripedHeader(100)
		r.deliver(c, tc.stripe.Append(header))
		if ends := c.app.ends; len(ends) != 1 || !errors.Is(ends[0].Cause, tc.want) || !ends[0].CutShort || !rail.closed || len(c.app.got) > 0 {
			t.Errorf("%s: ends %+v, with the rail closed: %v", name, ends, rail.closed)
		}
	}
}

// carry runs rails of some rates for a second, and returns what each has delivered. The program
// writes so many bytes at a time, once the last have arrived or else without waiting.
func carry(t *testing.T, size int, waits bool, rates ...int) (delivered []int) {
	const step = 100 * time.Microsecond
	r := newRig(t)
	c := r.connect(false)
	rails := r.addRails(c, len(rates))
	for _, s := range rails {
		s.drainsSlowly = true
	}
	c.peerTimeout = 0 // the clock holds one call
	c.queue("the header")
	delivered = make([]int, len(rates))
	for range time.Second / step {
		if c.Buffered()+c.Health().Unacked == 0 || (!waits && c.Buffered() < size) {
			c.AppendStriped(endless[:size])
		}
		r.settle()
		r.clock.advance(step)
		for i, s := range rails {
			n := min(s.health.Unacked, rates[i]/int(time.Second/step))
			s.health.Unacked -= n
			delivered[i] += n
		}
	}
	return delivered
}

func TestEachRailCarriesWhatItCan(t *testing.T) {
	for _, rates := range [][]int{{100e6, 100e6}, {100e6, 50e6, 10e6}} {
		delivered := carry(t, 1<<20, false, rates...)
		for i, rate := range rates {
			if delivered[i] < rate*9/10 {
				t.Errorf("rails of %v have delivered %v", rates, delivered)
			}
		}
	}
}

func TestASlowRailHoldsUpNoProgramThatWaitsForEachWrite(t *testing.T) {
	for second, least := range map[int]int{100e6: 180e6, 10e6: 100e6, 1e6: 90e6} {
		if got := carry(t, 1<<20, true, 100e6, second); got[0]+got[1] < least {
			t.Errorf("beside a rail of %d, they have delivered %v", second, got)
		}
	}
}

func TestAStreamThatWindsDownIsReadUntilItFallsSilent(t *testing.T) {
	r := newRig(t)
	c := r.connect(false)
	c.peerTimeout = 0
	frames, want := messages(false, 10, 10, 10, 10)
	c.WindDown(op.ErrReset)
	for piece := range slices.Chunk(frames, 30) {
		r.deliver(c, piece)
		r.clock.advance(lastBytes)
	}
	c.net.health.Unread = 1 // and nobody makes a pass
	r.clock.advance(10 * lastBytes)
	if r.settle(); !c.received(want) || len(c.app.ends) > 0 {
		t.Fatalf("got %q, and the ends %v", c.app.got, c.app.ends)
	}
	c.net.health.Unread = 0
	r.clock.advance(lastBytes)
	if r.settle(); len(c.app.ends) != 1 || !errors.Is(c.app.ends[0].Cause, op.ErrReset) {
		t.Errorf("the ends are %v", c.app.ends)
	}
}
