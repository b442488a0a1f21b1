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
		if err := c.AddRail(uint8(1+i), Detached{s.FD}, engine.Tuning{}); err != nil {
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

// carry runs rails of some rates for a second. It returns what each has delivered, and the
// longest that the last has been behind in the second half.
func carry(t *testing.T, rates ...int) (delivered []int, lag time.Duration) {
	const step = time.Millisecond
	r := newRig(t)
	c := r.connect(false)
	rails := r.addRails(c, len(rates))
	for _, s := range rails {
		s.drainsSlowly = true
	}
	c.queue("the header")
	delivered = make([]int, len(rates))
	for now := time.Duration(0); now < time.Second; now += step {
		if c.Buffered() < len(endless)/2 {
			c.AppendStriped(endless)
		}
		r.settle()
		r.clock.advance(step)
		for i, s := range rails {
			n := min(s.health.Unacked, rates[i]/int(time.Second/step))
			s.health.Unacked -= n
			delivered[i] += n
		}
		if last := len(rates) - 1; now > time.Second/2 {
			lag = max(lag, time.Duration(rails[last].health.Unacked)*time.Second/time.Duration(rates[last]))
		}
	}
	return delivered, lag
}

func TestEachRailCarriesWhatItCan(t *testing.T) {
	for _, rates := range [][]int{{100e6, 100e6}, {100e6, 50e6, 10e6}} {
		delivered, lag := carry(t, rates...)
		for i, rate := range rates {
			if delivered[i] < rate*9/10 || lag > 2*maxLag {
				t.Errorf("rails of %v have delivered %v, with a lag of %v", rates, delivered, lag)
			}
		}
	}
}

func TestARailThatLagsRests(t *testing.T) {
	const slow = 200e3
	if delivered, _ := carry(t, 100e6, slow); delivered[0] < 90e6 || delivered[1] > slow/2 {
		t.Errorf("the rails have delivered %v", delivered)
	}
}
