package engine_test

import (
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ringfab/ringfab/internal/engine"
)

// nap is one Sleep, on a goroutine of its own.
type nap struct {
	t     *testing.T
	ended atomic.Bool
}

func (n *nap) sleep(e engine.Engine) {
	e.Sleep()
	n.ended.Store(true)
}

func (n *nap) awaitEnd() {
	n.t.Helper()
	eventually(n.t, "Sleep returns", n.ended.Load)
}

// startNap follows a PrepareSleep.
func (r *rig) startNap() *nap {
	n := &nap{t: r.t}
	go n.sleep(r.Engine)
	r.t.Cleanup(func() { // Close must not overlap it
		r.Wake()
		n.awaitEnd()
	})
	return n
}

func napIsParked() bool {
	buf := make([]byte, 64<<10)
	for stack := range strings.SplitSeq(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
		if strings.Contains(stack, "[IO wait") && strings.Contains(stack, "(*nap).sleep") {
			return true
		}
	}
	return false
}

// fallAsleep returns once a Sleep blocks. Any may return for no reason, but not all.
func (r *rig) fallAsleep() (n *nap) {
	r.t.Helper()
	eventually(r.t, "a Sleep blocks", func() bool {
		if n == nil || n.ended.Load() {
			r.expectQuiet()
			r.PrepareSleep()
			n = r.startNap()
		}
		return napIsParked()
	})
	return n
}

// stayBusy makes so many passes that an engine may stop expecting a sleep.
func (r *rig) stayBusy() {
	for range 100 {
		r.pass()
	}
}

func TestEventEndsSleep(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s, p := r.connect()
		for _, before := range []func(){func() {}, r.stayBusy, func() { r.spinOn(s) }} {
			before()
			r.Arm(s, engine.Readable)
			n := r.fallAsleep()
			r.deliver(p, s, "a")
			n.awaitEnd()
			r.await(s, engine.Readable)
			r.expectText(s, "a")
		}
	})
}

func TestEarlierEventEndsSleep(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s, p := r.connect()
		r.deliver(p, s, "a")
		for range 2 { // first only the kernel knows of it, and then only the engine
			r.stayBusy()
			r.Arm(s, engine.Readable)
			r.PrepareSleep()
			r.startNap().awaitEnd()
			r.events = append(r.events, r.Poll(false)...)
			if _, found := r.claim(s, engine.Readable); !found {
				t.Fatal("the first Poll after Sleep has no event")
			}
		}
	})
}

func TestWakeEndsSleep(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		for range 3 { // fallAsleep fails if a Wake lasts
			n := r.fallAsleep()
			r.Wake()
			r.Wake()
			n.awaitEnd()
		}
	})
}

func TestWakeBeforeSleepIsNotLost(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		for range 3 {
			r.PrepareSleep()
			r.Wake()
			r.startNap().awaitEnd()
		}
		r.fallAsleep()
	})
}

// An event that another goroutine reaps is that one's to handle, and need not end
// the Sleep. Whatever comes next must.
func TestSleeperStillWakesAfterAnotherReaps(t *testing.T) {
	for _, by := range []string{"event", "Wake"} {
		t.Run(by, func(t *testing.T) {
			eachEngine(t, func(_ *testing.T, r *rig) {
				reaped, reapedPeer := r.connect()
				next, nextPeer := r.connect()
				for range 10 { // the sleeper may win the race for the first event
					r.Arm(reaped, engine.Readable)
					r.Arm(next, engine.Readable)
					n := r.fallAsleep()
					r.deliver(reapedPeer, reaped, "a")
					r.await(reaped, engine.Readable)
					r.ask(reaped, engine.Readable)
					r.expectText(reaped, "a")
					r.stayBusy()
					if by == "Wake" {
						r.Wake()
						n.awaitEnd()
						continue
					}
					r.deliver(nextPeer, next, "b")
					n.awaitEnd()
					r.await(next, engine.Readable)
					r.expectText(next, "b")
				}
			})
		})
	}
}

func TestSocketArmedDuringSleepEndsIt(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s, p := r.connect()
		n := r.fallAsleep()
		r.stayBusy()
		r.Arm(s, engine.Readable)
		p.write("a")
		n.awaitEnd()
		check(t, r.await(s, engine.Readable).Err)
	})
}

func TestReleaseEndsSleep(t *testing.T) {
	for _, when := range []string{"lent before", "lent during"} {
		t.Run(when, func(t *testing.T) {
			withZeroCopy(t, func(r *rig, pinned []byte) {
				s, p := r.connect()
				var sent []byte
				if when == "lent before" {
					sent = r.lendStuck(s, pinned)
					r.stayBusy()
				}
				n := r.fallAsleep()
				if when == "lent during" {
					sent = r.lendStuck(s, pinned)
				}
				p.expect(sent)
				n.awaitEnd()
				r.await(s, engine.Released)
			})
		})
	}
}

func TestYieldToNetpollerKeepsEvents(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		s, p := r.connect()
		r.Arm(s, engine.Readable)
		n := r.fallAsleep()
		r.YieldToNetpoller()
		p.write("a")
		r.YieldToNetpoller()
		n.awaitEnd()
		check(t, r.await(s, engine.Readable).Err)
	})
}
