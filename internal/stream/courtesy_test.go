package stream

import (
	"testing"
	"time"

	"github.com/ringfab/ringfab/internal/wire"
)

var endless = make([]byte, 32<<20)

// sentIn returns how much the connections send in one pass.
func (r *rig) sentIn(conns ...*conn) (bytes int) {
	for _, c := range conns {
		c.net.sent = c.net.sent[:0]
	}
	r.Pass()
	for _, c := range conns {
		bytes += len(c.net.sent)
	}
	return bytes
}

// ask has a small request leave.
func (r *rig) ask(c *conn) {
	c.queue("a request of more than one header")
	r.Flush()
}

func TestRunsOfBulkFitTheSmallTraffic(t *testing.T) {
	r := newRig(t)
	bulk, quiet := r.connect(false), r.connect(false)
	bulk.AppendRef(endless, false)
	want := func(when string, bytes int) {
		t.Helper()
		if got := r.sentIn(bulk); got != bytes {
			t.Fatalf("%s a pass sends %d bytes, want %d", when, got, bytes)
		}
	}
	want("alone", roundBytes)

	r.ask(quiet)
	want("while the reply is awaited", shortRun)
	reply, _ := messages(false, 100)
	quiet.net.incoming = reply
	want("as the reply comes", 0)
	want("after it", longRun)

	r.ask(quiet)
	r.clock.advance(longestExchange)
	r.Pass()
	want("when no reply comes", longRun)

	r.clock.advance(shortestQuiet)
	r.Pass()
	want("alone again", roundBytes)
}

func TestManyBulkStreamsTakeTurnsBesideAQuietOne(t *testing.T) {
	r := newRig(t)
	quiet, all := r.connect(false), make([]*conn, 6)
	incoming, _ := messages(false, 8<<20)
	for i := range all {
		all[i] = r.connect(false)
	}
	for _, c := range all {
		c.AppendRef(endless, false)
		c.net.incoming = incoming
	}
	r.Pass()
	r.ask(quiet)
	r.clock.advance(longestExchange)
	r.Pass()
	var unsent, unread []int
	for _, c := range all {
		unsent, unread = append(unsent, c.Buffered()), append(unread, len(c.net.incoming))
	}
	for range all {
		if got := r.sentIn(all...); got != longRun {
			t.Fatalf("a pass sends %d bytes in all, want %d", got, longRun)
		}
	}
	for i, c := range all {
		if sent, read := unsent[i]-c.Buffered(), unread[i]-len(c.net.incoming); sent != longRun || read != longRun {
			t.Errorf("stream %d has sent %d and read %d, want %d of each", i, sent, read, longRun)
		}
	}
}

func TestBulkIsNotStarvedBySmallTraffic(t *testing.T) {
	r := newRig(t)
	bulk, quiet := r.connect(false), r.connect(false)
	bulk.AppendRef(endless, false)
	r.Pass()
	request, _ := messages(false, 100)
	sent := 0
	for range 10 {
		quiet.net.incoming = append(quiet.net.incoming, request...)
		quiet.Expect()
		sent += r.sentIn(bulk)
	}
	if len(quiet.app.got) != 10 || sent < 5*shortRun {
		t.Errorf("%d requests and %d bytes of bulk in ten passes", len(quiet.app.got), sent)
	}
}

func TestCourtesyLastsFromOneHeartbeatToTheNext(t *testing.T) {
	const gap = 100 * time.Millisecond
	r := newRig(t)
	bulk, quiet := r.connect(false), r.connect(false)
	bulk.AppendRef(endless, false)
	for i, want := range []bool{false, false, true, true} {
		r.clock.advance(gap)
		if r.Pass(); r.courteous != want {
			t.Errorf("before request %d: %v", i, r.courteous)
		}
		r.ask(quiet)
	}
}

func TestNoCourtesyWhereNobodyWouldGain(t *testing.T) {
	r := newRig(t)
	bulk, quiet := r.connect(false), r.connect(false)
	bulk.AppendRef(endless[:1<<20], false)
	r.settle()
	if r.ask(quiet); r.courteous {
		t.Error("for a request that comes after the bulk")
	}
	bulk.AppendRef(endless, false)
	r.Pass()
	quiet.Reserve(wire.MinHeader)
	if r.Pass(); r.courteous {
		t.Error("for a heartbeat")
	}
}

// path is a link of some rate, with a queue before it that holds all that TCP has sent.
type path struct {
	*rig
	bulk, quiet *conn
	rate        float64
	fullRTT     time.Duration
	full        bool // in the last period
	othersQueue bool // whatever our pace
}

const pathRate = 100e6

func newPath(t *testing.T) *path {
	p := &path{rig: newRig(t), rate: pathRate, fullRTT: 2 * time.Millisecond}
	p.bulk, p.quiet = p.connect(false), p.connect(false)
	p.bulk.net.discards = true // gigabytes, which nothing looks at
	p.bulk.AppendRef(endless, false)
	p.bulk.net.health.MinRTT, p.bulk.net.health.Unacked = 50*time.Microsecond, 2<<20
	return p
}

// run lets some periods pass, and returns in how many the bulk was paced.
func (p *path) run(periods int, small bool) (paced int) {
	net := &p.bulk.net
	for range periods {
		// TCP's estimate is about the period before, as are the bytes that have been delivered.
		if net.health.RTT = net.health.MinRTT; p.full || p.othersQueue {
			net.health.RTT = p.fullRTT
		}
		rate := p.rate
		if net.pace != 0 {
			paced, rate = paced+1, min(rate, float64(net.pace))
		}
		p.full = rate == p.rate
		if p.bulk.Buffered() < len(endless)/2 {
			p.bulk.AppendRef(endless, false)
		}
		p.clock.advance(pacerPeriod)
		net.space = int(rate * pacerPeriod.Seconds())
		if small {
			p.ask(p.quiet)
		}
		p.clock.advance(longestExchange)
		p.settle()
	}
	return paced
}

func TestBulkIsPacedOnlyBesideSmallTraffic(t *testing.T) {
	p := newPath(t)
	if paced := p.run(10, false); paced != 0 {
		t.Fatalf("alone it was paced in %d periods", paced)
	}
	if paced, pace := p.run(100, true), float64(p.bulk.net.pace); paced < 99 || pace < 0.75*pathRate || pace > 0.9*pathRate {
		t.Fatalf("paced in %d periods, at last at %v", paced, pace)
	}
	if p.run(int(longestQuiet/pacerPeriod), false); p.bulk.net.pace != 0 {
		t.Errorf("alone again it is paced at %d", p.bulk.net.pace)
	}
}

func TestThePaceFollowsThePath(t *testing.T) {
	p := newPath(t)
	for _, p.rate = range []float64{2 * pathRate, 5 * pathRate, pathRate} {
		p.run(int(2*peakLasts/pacerPeriod)+40, true)
		if pace := float64(p.bulk.net.pace); pace < 0.75*p.rate || pace > 0.9*p.rate {
			t.Errorf("a path of %v is paced at %v", p.rate, pace)
		}
	}
}

func TestAProgramsPausesAreNotTakenForThePathsRate(t *testing.T) {
	p := newPath(t)
	p.bulk.net.health.Unacked = 0
	for range 10 {
		p.clock.advance(longestQuiet / 4)
		if paced := p.run(1, true); paced > 0 {
			t.Fatalf("paced at %d", p.bulk.net.pace)
		}
	}
}

func TestAPeersStallsAreNotTakenForThePathsRate(t *testing.T) {
	p := newPath(t)
	p.rate, p.bulk.net.health.Unacked = 10*pathRate, 0
	paced := p.run(5, true)
	p.rate, p.bulk.net.health.Unacked = pathRate, 1<<20
	if paced += p.run(50, true); paced > 0 {
		t.Errorf("paced at %d", p.bulk.net.pace)
	}
}

func TestBusyHostsAreNotTakenForAQueue(t *testing.T) {
	for rate, queues := range map[float64]bool{pathRate: true, 15 * pathRate: false} {
		p := newPath(t)
		p.rate, p.fullRTT = rate, 500*time.Microsecond
		if paced := p.run(10, true); (paced > 0) != queues {
			t.Errorf("at %v bytes a second it was paced in %d periods", rate, paced)
		}
	}
}

func TestBulkKeepsItsShareOfAPathThatOthersFill(t *testing.T) {
	p := newPath(t)
	p.othersQueue = true
	for range 200 {
		if p.run(1, true); p.bulk.net.pace != 0 && p.bulk.net.pace < 0.65*pathRate {
			t.Fatalf("paced at %d", p.bulk.net.pace)
		}
	}
}

func TestAStreamThatStandsBackKeepsWhatAnothersPumpHasGivenIt(t *testing.T) {
	r := newRig(t)
	bulk, quiet := r.connect(false), r.connect(false)
	bulk.AppendRef(endless, false)
	r.Pass()
	r.ask(quiet)
	quiet.app.onPump = func() { bulk.queue("a header") }
	r.ask(quiet)
	quiet.queue(string(pattern(4096))) // in the same staging memory
	r.settle()
	if got := string(bulk.net.sent[len(endless):]); got != "a header" {
		t.Errorf("sent %q", got)
	}
}
