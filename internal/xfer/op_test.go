package xfer

import (
	"strings"
	"testing"

	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/op"
)

func TestMisusePanics(t *testing.T) {
	for name, misuse := range map[string]func(*rig){
		"a stage back":         func(r *rig) { r.post("a", Read, small).Become(Writing) },
		"a receive's stage":    func(r *rig) { r.announce("a").Become(Matched) },
		"stranded, unwritten":  func(r *rig) { r.Pool.Get(Send).Become(Stranded) },
		"use after finish":     func(r *rig) { r.post("a", Send, small).Become(Queued) },
		"second finish":        func(r *rig) { r.Finish(r.post("a", Send, small), nil) },
		"cancel after finish":  func(r *rig) { r.Cancel(r.post("a", Send, small), errCause) },
		"finish in a queue":    func(r *rig) { r.Finish(r.announce("a"), nil) },
		"put in a queue":       func(r *rig) { r.Pool.Put(r.announce("a")) },
		"clear, not announced": func(r *rig) { r.Lane.Clear(r.post("a", Read, small)) },
		"post in a shutdown":   func(r *rig) { r.Shutdown(); r.post("a", Send, small) },
		"second open":          func(r *rig) { r.open(ringfab) },
		"second fail":          func(r *rig) { r.Fail(errCause); r.Fail(errCause) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			defer func() {
				got := recover()
				if message, _ := got.(string); !strings.HasPrefix(message, "xfer: ") {
					t.Errorf("recovered %v, want the package's own panic", got)
				}
			}()
			misuse(r)
		})
	}
}

func TestPendingFindsTheOldest(t *testing.T) {
	var (
		pool         Pool
		pending      Pending
		mine, theirs cq.Stats
	)
	add := func(owner *cq.Stats, id uint64, peer op.Peer, isTagged, blocking bool) *Op {
		o := pool.Get(Recv)
		o.Seq, o.Stats, o.ID, o.Peer, o.Tagged, o.Blocking = pool.Taken, owner, id, peer, isTagged, blocking
		pending.Add(o)
		return o
	}
	want := func(what string, got, want *Op) {
		t.Helper()
		if got != want {
			t.Errorf("%s: found %p, want %p", what, got, want)
		}
	}
	a := add(&mine, 1, 10, true, false)
	b := add(&theirs, 1, 20, false, false)
	c := add(&mine, 1, 20, false, false)
	blocking := add(&mine, 0, 30, true, true)

	want("any", pending.Oldest(), a)
	want("my id", pending.WithID(&mine, 1), a)
	want("their id", pending.WithID(&theirs, 1), b)
	want("an unused id", pending.WithID(&mine, 2), nil)
	want("a blocking call by id", pending.WithID(&mine, 0), nil)
	want("mine", pending.OwnedBy(&mine), a)
	want("theirs", pending.OwnedBy(&theirs), b)
	want("a peer", pending.Naming(20), b)
	want("a blocking call by peer", pending.Naming(30), blocking)

	// The searches must keep up with changes after their first use.
	pool.Finish(a, nil)
	pool.Finish(b, nil)
	d := add(&theirs, 2, 40, true, false)
	want("my id, later", pending.WithID(&mine, 1), c)
	want("a finished id", pending.WithID(&theirs, 1), nil)
	want("a new id", pending.WithID(&theirs, 2), d)
	want("theirs, later", pending.OwnedBy(&theirs), d)
	want("a peer, later", pending.Naming(20), c)
	want("a peer with none left", pending.Naming(10), nil)
	if pending.Len() != 3 {
		t.Errorf("%d pending, want 3", pending.Len())
	}
}
