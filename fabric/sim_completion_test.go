package fabric_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// simPoison fills what the library has given back. A later read of it shows at
// the peer, and a later write at the end of the run.
const simPoison = 0xDB

// simOp is the model's record of an accepted post.
type simOp struct {
	id      uint64
	kind    op.Kind
	node    *simNode
	end     *simEnd // nil for a receive from any peer
	size    int
	buffer  []byte // nil once it is back
	payload []byte // the model's own copy

	level                   op.Level
	tag, ignore             uint64
	tagged, multi, onShared bool
	hasData, silent, inject bool
	blocking, unordered     bool
	fence, fetches          bool
	trigger                 uint64 // the value of its node's counter that it waits for, or 0
	fromFile                bool   // its buffer is a file
	localFile               *testlink.File

	region  *simRegion
	offset  int
	atomic  rma.Atomic
	refusal error // that its target owes it

	done, canceled bool
	flushed        bool // a Flush after it has succeeded
	err            error
	canceledAt     uint64 // the id of the next post
	overAt         uint64 // the id of the next post, when it was known to be over
	doneAt         int    // in the trace
	old            uint64 // an atomic's result
	reported       bool   // a write, by its RemoteWrite entry

	receive    *simOp // that took this message
	receivedAt int    // in the trace
	place      int    // in a multi-receive's buffer
}

func (o *simOp) String() string {
	words := []string{fmt.Sprintf("#%d %v of %d", o.id, o.kind, o.size)}
	add := func(wanted bool, format string, args ...any) {
		if wanted {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	if o.end != nil {
		add(true, "at %s", o.end.name)
	}
	add(o.onShared, "on the shared queue")
	add(o.level != 0, "%v", o.level)
	add(o.tagged, "tag %d ignoring %x", o.tag, o.ignore)
	add(o.region != nil, "offset %d", o.offset)
	add(o.blocking, "blocking")
	add(o.unordered, "unordered")
	add(o.fence, "fence")
	add(o.trigger != 0, "after %d", o.trigger)
	add(o.fromFile, "with a file")
	add(o.region != nil && o.region.file != nil, "at a file")
	add(o.multi, "multi")
	add(o.hasData, "data")
	add(o.silent, "silent")
	add(o.inject, "inject")
	add(o.refusal != nil, "spoilt")
	return "[" + strings.Join(words, ", ") + "]"
}

func (o *simOp) data() uint64 {
	if o.hasData {
		return o.id
	}
	return 0
}

// loose reports whether o may be passed while it is pending.
func (w *simWorld) loose(o *simOp) bool {
	atFile := o.kind == op.Write && o.region.file != nil
	return o.unordered || (o.blocking && (o.fromFile || o.level == op.Matched || ((o.size >= xfer.LargeFrom || atFile) && !w.Stock)))
}

// precedes reports whether one outgoing operation must take effect before another, if it does at all.
func (w *simWorld) precedes(o, later *simOp) bool {
	fenced := o.id < later.id && later.id >= w.fenceAfter(o) && !o.canceled
	return fenced || (o.id < later.id && ((!w.loose(o) && !later.unordered) || (o.overAt != 0 && o.overAt <= later.id)))
}

func (o *simOp) notSent() bool { return errors.Is(o.err, op.ErrNotSent) }

// simReturned is memory that the library may no longer touch.
type simReturned struct {
	memory []byte
	owner  any
}

func (w *simWorld) poison(p []byte, owner any) {
	for done := copy(p, []byte{simPoison}); done < len(p); done *= 2 {
		copy(p[done:], p[:done])
	}
	w.returned = append(w.returned, simReturned{p, owner})
}

func (w *simWorld) takeBack(o *simOp) {
	w.poison(o.buffer, o)
	o.buffer = nil
}

func (w *simWorld) completed(n *simNode, c op.Completion) {
	w.logf("%s got %v #%d, %d bytes, tag %d, data %d: %v", n.name, c.Kind, c.ID, c.Len, c.Tag, c.Data, c.Err)
	var at *simEnd
	if i := slices.IndexFunc(n.ends, func(e *simEnd) bool { return e.Peer() == c.Peer }); i >= 0 {
		at = n.ends[i]
	}
	if c.Kind == op.Refusal || c.Kind == op.RemoteWrite {
		w.require(at != nil, "a %v from an unknown peer", c.Kind)
		w.peerCaused(at, c)
		return
	}
	w.require(c.ID > 0 && c.ID < uint64(len(w.ops)) && w.ops[c.ID].node == n, "a completion that nobody posted")
	o := w.ops[c.ID]
	w.require(!o.done, "%v completed twice", o)
	w.require(c.Kind == o.kind || (o.multi && c.Kind == op.Release), "%v completed as a %v", o, c.Kind)
	if o.kind == op.Recv {
		w.recvCompleted(o, at, c)
	} else {
		w.require(at == o.end, "%v completed with the wrong peer", o)
		w.outgoingCompleted(o, c)
	}
}

func (w *simWorld) outgoingCompleted(o *simOp, c op.Completion) {
	o.done, o.err, o.old, o.overAt = true, c.Err, c.Data, cmp.Or(o.overAt, uint64(len(w.ops)))
	defer w.takeBack(o)
	if c.Err != nil {
		w.checkFailure(o)
		return
	}
	w.require(!o.silent, "%v succeeded aloud", o)
	w.require(!o.isArmed(), "%v has not waited for its trigger", o)
	w.require((o.kind == op.Atomic || c.Len == o.size) && c.Tag == o.tag, "%v completed with %d bytes and tag %d", o, c.Len, c.Tag)
	w.require(o.refusal == nil || o.level == op.Local, "%v was not refused", o)
	switch {
	case o.level == op.Matched:
		w.checkMatched(o)
	case o.fetches:
		o.old = w.sumOf(o.buffer, o)
	case o.kind == op.Read:
		w.require(o.level != op.Durable || bytes.Equal(o.localFile.Stable, o.buffer), "%v has had no sync", o)
		w.observe(o, o, o.buffer)
	case o.kind == op.Write && o.level == op.Delivered:
		w.observeWrite(o, o)
	case o.level == op.Durable:
		w.require(o.region.file.Stable != nil, "%v has had no sync", o)
		w.observe(o, o, o.region.file.Stable[o.offset:][:o.size])
	}
	if o.canceled || o.tagged || o.unordered { // a tagged send overtakes those that wait for their receives
		return
	}
	for _, earlier := range o.end.outgoing {
		if earlier.id < o.id && earlier.silent && !earlier.unordered && earlier.buffer != nil && earlier.level == o.level {
			w.takeBack(earlier)
		}
	}
}

func (w *simWorld) checkFailure(o *simOp) {
	cutOff := o.notSent() || errors.Is(o.err, op.ErrOutcomeUnknown)
	if cutOff {
		canceled := o.canceled && errors.Is(o.err, op.ErrCanceled)
		refused := (o.blocking || o.trigger != 0) && o.notSent() && o.end.shuttingDown
		w.require(canceled || refused || o.end.mayBreak, "%v failed for no good reason", o)
		return
	}
	revoked := o.region != nil && o.region.atClose != nil && errors.Is(o.err, op.ErrBadKey)
	w.require(revoked || o.failedOnDisk() || (o.refusal != nil && errors.Is(o.err, o.refusal)), "%v failed with the wrong error", o)
}

func (w *simWorld) peerCaused(at *simEnd, c op.Completion) {
	if c.Kind == op.Refusal {
		w.require(errors.Is(c.Err, op.ErrAccess) && c.Len > 0, "a refusal of nothing")
		at.refusals += c.Len
		return
	}
	w.require(c.Data < uint64(len(w.ops)), "a remote write that nobody posted")
	o := w.ops[c.Data]
	passed := slices.ContainsFunc(w.ops[o.id:], func(later *simOp) bool { return later.reported && later.end == o.end && w.precedes(o, later) })
	w.require(!o.reported && !passed, "%v was reported twice or out of order", o)
	w.require(o.kind == op.Write && o.end == at.other && o.hasData && (o.size == c.Len || (o.fromFile && w.Stock)) && o.refusal == nil, "%v was reported as a remote write", o)
	o.reported = true
	w.observeWrite(o, o)
}

func (w *simWorld) recvCompleted(r *simOp, at *simEnd, c op.Completion) {
	canceled := errors.Is(c.Err, op.ErrCanceled)
	if c.Kind == op.Recv && (c.Err == nil || c.Excess > 0) {
		w.require(at != nil, "%v got a message from an unknown peer", r)
		w.received(r, at, c)
		if r.multi {
			return
		}
	} else if c.Err != nil {
		ended := r.end != nil && (r.end.mayBreak || r.end.shuttingDown)
		w.require(ended || (r.canceled && canceled), "%v failed for no good reason", r)
		w.require(!errors.Is(c.Err, op.ErrTruncated), "%v has lost a message", r)
	}
	if r.multi {
		w.require(c.Kind == op.Release && len(c.Buf) == r.size && &c.Buf[0] == &r.buffer[0], "%v released another buffer", r)
		w.checkReturned(func(part simReturned) bool { return part.owner == r })
	}
	r.done, r.err, r.doneAt = true, c.Err, len(w.trace)
	w.takeBack(r)
}

func (w *simWorld) received(r *simOp, at *simEnd, c op.Completion) {
	w.require(c.Len <= r.size, "%v holds %d bytes", r, c.Len)
	got, place := r.buffer[:c.Len], 0
	if r.multi {
		w.require(len(c.Buf) == c.Len && (c.Len == 0 || mem.Within(c.Buf, r.buffer)), "a message lies outside %v", r)
		got = c.Buf
		defer w.poison(got, r)
		if c.Len > 0 {
			place = simPlace(got, r.buffer)
		}
	}
	id := c.Data
	if !c.HasData && len(got) >= simIDSize {
		id = binary.BigEndian.Uint64(got)
	}
	w.require(id > 0 && id < uint64(len(w.ops)) && w.ops[id].kind == op.Send, "%v got a message that nobody sent", r)
	m := w.ops[id]
	w.logf("  which is %v", m)
	w.require(m.receive == nil, "%v was received twice", m)
	w.require(m.end == at.other && r.accepts(m), "%v took %v", r, m)
	w.require(c.Tag == m.tag && c.HasData == m.hasData && c.Len+c.Excess == m.size, "%v arrived as %+v", m, c)
	w.require(c.Len == min(m.size, r.size) && (c.Excess > 0) == errors.Is(c.Err, op.ErrTruncated), "%v was cut wrongly by %v", m, r)
	w.require(bytes.Equal(got, m.payload[:c.Len]), "%v arrived corrupt", m)
	m.receive, m.place, m.receivedAt = r, place, len(w.trace)
	w.observeWriteBefore(m)
}

// simPlace returns where part begins in whole.
func simPlace(part, whole []byte) int {
	return sort.Search(len(whole), func(i int) bool { return !mem.Within(part, whole[i:]) }) - 1
}

func (w *simWorld) checkReturned(wanted func(simReturned) bool) {
	for _, r := range w.returned {
		if wanted(r) {
			w.require(bytes.Count(r.memory, []byte{simPoison}) == len(r.memory), "the memory of %v changed after it was given back", r.owner)
		}
	}
}
