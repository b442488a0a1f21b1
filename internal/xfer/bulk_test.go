package xfer_test

import (
	"bytes"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

const large, window = xfer.LargeFrom, 8 * xfer.LargeFrom

// lanes is one side of a connection with real protocols. Its tests choose which lane's bytes
// arrive first.
type lanes struct {
	*testlink.End
	t      *testing.T
	bulk   *testlink.End
	memory []byte // at the far end
	region wire.IOV
}

func oneLane(t *testing.T, terms xfer.Terms) *lanes {
	l := &lanes{t: t, memory: make([]byte, large)}
	l.End, _ = testlink.Join(testlink.NewHost(t, testlink.Roomy), testlink.NewHost(t, testlink.Roomy), terms)
	l.region, _ = l.Far.Regions.Add(l.memory, uint8(mr.RemoteRead|mr.RemoteWrite), l.Peer, nil, false)
	return l
}

func twoLanes(t *testing.T) *lanes {
	l := oneLane(t, testlink.Ringfab(window, 100))
	l.bulk = l.AddBulk()
	return l
}

func unordered(o *xfer.Op) { o.Unordered = true }
func delivered(o *xfer.Op) { o.WantsAck = true }
func silent(o *xfer.Op)    { o.Silent = true }
func blocking(o *xfer.Op)  { o.Blocking = true }

func (l *lanes) post(role xfer.Role, id uint64, buf []byte, options ...func(*xfer.Op)) *xfer.Op {
	o := l.Op(role, id, buf)
	if role == xfer.Write || role == xfer.Read {
		o.AddRange(wire.IOV{Addr: l.region.Addr, Len: uint64(len(buf)), Key: l.region.Key})
	}
	for _, set := range options {
		set(o)
	}
	l.Link.Post(o)
	return o
}

func filled(b byte, n int) []byte { return bytes.Repeat([]byte{b}, n) }

// holdBack has the bulk lane's bytes leave, and returns a function that lets them arrive.
func (l *lanes) holdBack() (arrive func()) {
	p := l.bulk.Emit(math.MaxInt)
	return func() { l.bulk.Far.Feed(p) }
}

func (l *lanes) settle() {
	for range 4 {
		l.Settle()
		l.bulk.Settle()
	}
}

func (l *lanes) wantDone(ids ...uint64) {
	l.t.Helper()
	for i, c := range l.Completions(len(ids)) {
		if c.ID != ids[i] || c.Err != nil {
			l.t.Fatalf("completion %d is %+v, want a good one of %d", i, c, ids[i])
		}
	}
}

func TestWhatTakesTheBulkLane(t *testing.T) {
	for name, tc := range map[string]struct {
		size    int
		options []func(*xfer.Op)
		want    bool
	}{
		"a large post":            {large, nil, false},
		"a large unordered post":  {large, []func(*xfer.Op){unordered}, true},
		"a large blocking call":   {large, []func(*xfer.Op){blocking}, true},
		"a smaller blocking call": {large - 1, []func(*xfer.Op){blocking, unordered}, false},
	} {
		for role, frame := range map[xfer.Role]wire.Op{xfer.Send: wire.Msg, xfer.Write: wire.Write, xfer.Read: wire.ReadRequest} {
			l := twoLanes(t)
			l.post(role, 1, make([]byte, tc.size), tc.options...)
			l.settle()
			if bulk, first := len(l.bulk.Far.Got(frame)), len(l.Far.Got(frame)); bulk+first != 1 || (bulk == 1) != tc.want {
				t.Errorf("%s of role %d: %d frames on the bulk lane, and %d on the first", name, role, bulk, first)
			}
		}
	}
}

func TestTheBulkLaneIsWantedOnceAndOnlyOfAPeerThatHasLanes(t *testing.T) {
	for _, has := range []bool{true, false} {
		terms := testlink.Ringfab(window, 100)
		if !has {
			terms.Features &^= wire.FeatureLanes
		}
		l := oneLane(t, terms)
		l.post(xfer.Write, 1, make([]byte, large))
		early := l.Link.WantsBulk()
		l.post(xfer.Write, 2, make([]byte, large), unordered, delivered)
		if wants := l.Link.WantsBulk(); early || wants != has || l.Link.WantsBulk() {
			t.Errorf("with lanes %v: wanted early %v, and then %v", has, early, wants)
		}
		l.Settle()
		l.wantDone(1, 2)
	}
}

func TestThePeerIsNotMadeToAnswerAFewLocalSends(t *testing.T) {
	l := oneLane(t, testlink.Ringfab(window, 100))
	for _, want := range []bool{false, true} { // the second reaches a quarter of the window, and so draws credit
		if l.post(xfer.Send, 1, make([]byte, large), unordered); l.Link.WantsBulk() != want {
			t.Errorf("the lane is wanted: %v", !want)
		}
	}
}

func TestSmallOperationsPassLooseBulk(t *testing.T) {
	l := twoLanes(t)
	l.post(xfer.Write, 1, filled(1, large), unordered, delivered)
	l.post(xfer.Read, 2, make([]byte, large), unordered)
	l.post(xfer.Write, 3, filled(3, 8), delivered)
	l.Settle()
	l.wantDone(3)
	l.settle()
	l.wantDone(1, 2)
}

func TestAReadSeesAWriteThatHasCompletedAtLocal(t *testing.T) {
	l, got := twoLanes(t), make([]byte, 8)
	l.post(xfer.Write, 1, filled(1, large), unordered)
	arrive := l.holdBack()
	l.wantDone(1)
	l.post(xfer.Read, 2, got)
	l.Settle()
	l.wantDone()
	arrive()
	l.Settle()
	if l.wantDone(2); !bytes.Equal(got, filled(1, 8)) {
		t.Errorf("read %v", got)
	}
}

func TestAMessageFollowsOneThatHasCompleted(t *testing.T) {
	l := twoLanes(t)
	if !l.Link.MaySendFast() {
		t.Fatal("an idle link has no fast path")
	}
	l.post(xfer.Send, 1, filled(1, large), unordered)
	arrive := l.holdBack()
	if l.Link.MaySendFast() {
		t.Fatal("the fast path would leave out the interlock")
	}
	l.post(xfer.Send, 2, filled(2, 8))
	for id := range uint64(2) {
		l.Far.Queue.Post(l.Far.Op(xfer.Recv, id, make([]byte, large)))
	}
	l.Settle()
	arrive()
	l.Settle()
	if got := l.Far.Completions(2); got[0].Len != large || got[1].Len != 8 || !l.Link.MaySendFast() {
		t.Errorf("received %+v; the fast path is open again: %v", got, l.Link.MaySendFast())
	}
}

func TestTheBulkLaneFollowsTheFirst(t *testing.T) {
	l := twoLanes(t)
	l.post(xfer.Write, 1, filled(1, 8))
	l.post(xfer.Write, 2, filled(2, large), blocking)
	l.bulk.Settle()
	if l.settle(); !bytes.Equal(l.memory, filled(2, large)) {
		t.Errorf("the region begins with %v", l.memory[:8])
	}
}

func TestAWriteThatWasCutOffNeverLandsAfterItsRetry(t *testing.T) {
	for name, sent := range map[string]int{"half sent": large / 2, "awaiting its ack": 2 * large} {
		t.Run(name, func(t *testing.T) {
			l := twoLanes(t)
			o := l.post(xfer.Write, 1, filled(1, large), unordered, delivered)
			early := l.bulk.Emit(sent)
			l.Link.Cancel(o, op.ErrCanceled)
			if c := l.Completions(1)[0]; !errors.Is(c.Err, op.ErrOutcomeUnknown) {
				t.Fatal(c.Err)
			}
			l.post(xfer.Write, 2, filled(2, 8), delivered)
			l.Settle()
			l.bulk.Far.Feed(early)
			l.settle()
			if l.wantDone(2); !bytes.Equal(l.memory[:8], filled(2, 8)) {
				t.Errorf("the region begins with %v", l.memory[:8])
			}
		})
	}
}

func TestAFlushCoversBothLanesAndHoldsUpNothing(t *testing.T) {
	l := twoLanes(t)
	l.post(xfer.Write, 1, filled(1, large), unordered)
	l.post(xfer.Flush, 2, nil, delivered)
	l.post(xfer.Write, 3, filled(3, 8), delivered)
	l.Settle()
	l.wantDone(3)

	l.Far.Regions.Remove(l.region.Key)
	arrive := l.holdBack()
	l.Settle()
	if l.wantDone(1); !l.Link.Unconfirmed() {
		t.Error("the write counts as confirmed")
	}
	arrive()
	l.Settle() // and nothing more comes on the bulk lane
	if got := l.Completions(2); got[0].Kind != op.Refusal || got[1].ID != 2 || l.Link.Unconfirmed() {
		t.Errorf("got %+v; unconfirmed: %v", got, l.Link.Unconfirmed())
	}
}

func TestClosingARegionStopsBothLanes(t *testing.T) {
	l := twoLanes(t)
	l.post(xfer.Write, 1, filled(1, large), unordered, delivered)
	l.bulk.Carry(large / 2)
	l.post(xfer.Write, 2, filled(2, large), delivered)
	l.Carry(large / 4)
	l.Far.Regions.Remove(l.region.Key)
	l.Far.Memory.Revoke(l.region.Key)
	atClose := bytes.Clone(l.memory)
	l.settle()
	for _, c := range l.Completions(2) {
		if !errors.Is(c.Err, op.ErrBadKey) || !bytes.Equal(l.memory, atClose) {
			t.Errorf("write %d: %v; the region is unchanged: %v", c.ID, c.Err, bytes.Equal(l.memory, atClose))
		}
	}
}

func TestUnorderedRMAPassesASendThatWaitsForItsMatch(t *testing.T) {
	release := testlink.Ringfab(window, 0)
	release.Features &^= wire.FeatureLanes
	for _, terms := range []xfer.Terms{testlink.Ringfab(window, 100), release} {
		l := oneLane(t, terms)
		l.post(xfer.Send, 1, make([]byte, window))
		l.post(xfer.Write, 2, filled(2, 8), delivered)
		l.post(xfer.Write, 3, filled(3, 8), delivered, unordered)
		l.post(xfer.Read, 4, make([]byte, large), unordered)
		l.Settle()
		l.wantDone(3, 4)
		l.Far.Queue.Post(l.Far.Op(xfer.Recv, 0, make([]byte, window)))
		l.Settle()
		l.wantDone(1, 2)
	}
}

func TestALooseSendThatWaitsForItsMatchHoldsUpNothing(t *testing.T) {
	l := twoLanes(t)
	o := l.post(xfer.Send, 1, make([]byte, window), blocking)
	l.post(xfer.Write, 2, filled(2, 8), delivered)
	l.post(xfer.Write, 3, filled(3, large), delivered, unordered)
	l.settle()
	l.wantDone(2, 3)
	l.Far.Queue.Post(l.Far.Op(xfer.Recv, 0, make([]byte, window)))
	if l.settle(); o.Stage() != xfer.Done || o.Err != nil || l.Far.Completions(1)[0].Len != window {
		t.Errorf("the send is at stage %d, with %v", o.Stage(), o.Err)
	}
}

func TestABlockingCallKeepsItsPlaceBehindPosts(t *testing.T) {
	l := twoLanes(t)
	l.post(xfer.Send, 1, make([]byte, window))
	o := l.post(xfer.Write, 2, filled(2, large), blocking, delivered)
	if l.settle(); o.Stage() != xfer.Queued {
		t.Errorf("it has passed a send that waits, and is at stage %d", o.Stage())
	}

	l = twoLanes(t)
	l.post(xfer.Read, 1, make([]byte, 8), silent)
	l.post(xfer.Read, 2, make([]byte, large), blocking)
	if l.settle(); len(l.bulk.Far.Got(wire.ReadRequest)) > 0 {
		t.Error("it could have ended before a silent read")
	}
}

func TestBothLanesSpendOneWindow(t *testing.T) {
	l := twoLanes(t)
	for id := range uint64(12) {
		l.post(xfer.Send, id, make([]byte, large), func(o *xfer.Op) { o.Unordered = id%2 == 0 })
	}
	l.settle()
	if _, held := l.Far.Queue.Held(); held > window || held < window-2*large {
		t.Errorf("%d bytes are held, with a window of %d", held, window)
	}
}

func TestConcurrentSendsLingerBesideSmallTraffic(t *testing.T) {
	for name, end := range map[string]func(*lanes, *xfer.Op, func()){
		"the ack":     func(l *lanes, _ *xfer.Op, arrive func()) { arrive(); l.settle() },
		"a cancel":    func(l *lanes, o *xfer.Op, _ func()) { l.Link.Cancel(o, op.ErrCanceled) },
		"a dead calm": func(l *lanes, _ *xfer.Op, _ func()) { l.Clock.Advance(time.Second) },
	} {
		l := twoLanes(t)
		l.bulk.Out.SmallTraffic = true
		lone := l.post(xfer.Send, 1, make([]byte, large), blocking)
		o := l.post(xfer.Send, 2, make([]byte, large), blocking)
		arrive := l.holdBack()
		if lone.Stage() != xfer.Done || o.Stage() != xfer.Awaiting {
			t.Fatalf("the sends are at stages %d and %d", lone.Stage(), o.Stage())
		}
		if end(l, o, arrive); o.Stage() != xfer.Done || o.Err != nil {
			t.Errorf("after %s the send is at stage %d, with %v", name, o.Stage(), o.Err)
		}
	}
}

func TestAnInterlockThatCannotBeMetEndsTheConnection(t *testing.T) {
	interlock := &wire.Header{Op: wire.Interlock, Count: 1}
	if _, err := oneLane(t, testlink.Ringfab(window, 1)).Lane.BeginFrame(interlock); !errors.Is(err, op.ErrProtocol) {
		t.Errorf("with one lane: %v", err)
	}
	l := twoLanes(t)
	if verdict, err := l.Lane.BeginFrame(interlock); verdict != wire.Wait || err != nil {
		t.Fatalf("verdict %d, error %v", verdict, err)
	}
	if _, err := l.bulk.Lane.BeginFrame(interlock); !errors.Is(err, op.ErrProtocol) {
		t.Errorf("with each waiting for the other: %v", err)
	}
	l.bulk.Lane.Ended = true
	if _, err := l.Lane.BeginFrame(interlock); !errors.Is(err, op.ErrReset) {
		t.Errorf("once the other has ended: %v", err)
	}
}
