package fabric_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"sync"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testlink"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

const simRegionSize = 320 << 10

// simWords are the places of the atomics' region.
var simWords = []mr.Remote{{Addr: 0, Len: 8}, {Addr: 8, Len: 4}, {Addr: 12, Len: 4}}

// simNoise is what every region holds at first. Payloads are cut from it too,
// which is far quicker than making each anew.
var simNoise = sync.OnceValue(func() []byte { return pattern(3<<20, 0) })

// simRegion is memory, or a file, that one initiator reaches.
type simRegion struct {
	*fabric.Region
	memory    []byte
	file      *testlink.File // that has its bytes there, or nil
	failing   bool
	atClose   []byte
	sightings []simSighting
}

// simSighting is a part of a region as somebody saw it. It is judged at the end,
// when the fate of every write is known.
type simSighting struct {
	by     any
	offset int
	seen   []byte
	after  func(write *simOp) bool // it had taken effect, unless it has failed
	before uint64                  // no write from this id on had been posted, or had passed its fence
}

func (w *simWorld) register(e *simEnd, p []byte, access mr.Access) *simRegion {
	w.keys++
	return &simRegion{memory: p, Region: must(e.RegisterWith(p, access, mr.Options{Key: w.keys, UseKey: true}))}
}

func (w *simWorld) addRegion(e *simEnd) {
	const access = mr.RemoteRead | mr.RemoteWrite
	p := bytes.Clone(simNoise()[:simRegionSize])
	if !w.Files || w.oneIn(4) {
		e.regions = append(e.regions, w.register(e, p, access))
		return
	}
	w.keys++
	whole, file := e.node.engine.device.open(p)
	region := must(e.RegisterFile(whole, access, mr.Options{Key: w.keys, UseKey: true}))
	e.regions = append(e.regions, &simRegion{memory: p, file: file, Region: region})
}

// addWords makes a region that is large enough for any access, but allows only atomics.
func (w *simWorld) addWords(e *simEnd) {
	e.words = w.register(e, make([]byte, simRegionSize), mr.RemoteAtomic)
}

// observe notes what lies in o's range, once another operation, or o itself, has taken effect.
func (w *simWorld) observe(o, by *simOp, seen []byte) {
	r := o.region
	after := func(write *simOp) bool { return write == by || w.precedes(write, by) }
	before := uint64(len(w.ops))
	if o.kind == op.Read {
		before = w.fenceAfter(o)
	}
	r.sightings = append(r.sightings, simSighting{by, o.offset, bytes.Clone(seen), after, before})
}

// observeWrite looks at the memory of a write that is said to be in place.
func (w *simWorld) observeWrite(o, by *simOp) {
	w.observe(o, by, o.region.contents()[o.offset:][:o.size])
}

// observeWriteBefore holds a message to following the last write before it.
func (w *simWorld) observeWriteBefore(m *simOp) {
	for _, o := range slices.Backward(w.ops[:m.id]) {
		if o.end != m.end || o.kind == op.Recv {
			continue
		}
		if o.kind == op.Write && o.region.atClose == nil {
			w.observeWrite(o, m)
		}
		return
	}
}

func (r *simRegion) contents() []byte {
	if r.atClose != nil {
		return r.atClose
	}
	return r.memory
}

// checkMemory judges the history of writes, reads and atomics.
func (w *simWorld) checkMemory() {
	w.checkReturned(func(simReturned) bool { return true })
	for _, e := range w.ends {
		writes := slices.DeleteFunc(slices.Clone(e.outgoing), func(o *simOp) bool { return o.kind != op.Write })
		for _, r := range e.other.regions {
			last := simSighting{by: "the last look", seen: r.contents(), before: uint64(len(w.ops))}
			last.after = func(*simOp) bool { return r.atClose == nil && !e.mayBreak }
			for _, s := range append(r.sightings, last) {
				w.checkSighting(r, s, writes)
			}
		}
		w.checkWriteReports(e, writes)
		if !w.Stock {
			w.checkWords(e)
			w.checkVector(e)
		}
	}
}

// checkSighting holds that each byte is from a write that may have taken effect, and
// that precedes none which surely has.
func (w *simWorld) checkSighting(r *simRegion, s simSighting, writes []*simOp) {
	// overlap returns where o lies in what was seen, and its bytes for there.
	overlap := func(o *simOp) (at int, written []byte) {
		from, to := max(o.offset, s.offset), min(o.offset+o.size, s.offset+len(s.seen))
		if from >= to || o.region != r || o.id >= s.before || o.refusal != nil || o.notSent() {
			return 0, nil
		}
		return from - s.offset, o.payload[from-o.offset : to-o.offset]
	}
	want := bytes.Clone(simNoise()[s.offset:][:len(s.seen)])
	allow := func(at int, written []byte, hidden []bool) {
		for i, b := range written {
			if s.seen[at+i] == b && (hidden == nil || !hidden[at+i]) {
				want[at+i] = b
			}
		}
	}
	sure := func(o *simOp) bool { return o.err == nil && s.after(o) && (o.level != op.Local || !r.failing) }
	for _, o := range writes { // as if all kept their posting order, which is quick
		if at, written := overlap(o); sure(o) || bytes.Equal(written, s.seen[at:][:len(written)]) {
			copy(want[at:], written)
		} else {
			allow(at, written, nil)
		}
	}
	for i := len(writes) - 1; i >= 0 && !bytes.Equal(want, s.seen); i-- {
		at, written := overlap(writes[i])
		if written == nil {
			continue
		}
		hidden := make([]bool, len(want))
		for _, later := range writes[i+1:] {
			if at, written := overlap(later); sure(later) && w.precedes(writes[i], later) {
				copy(hidden[at:], slices.Repeat([]bool{true}, len(written)))
			}
		}
		allow(at, written, hidden)
	}
	if !bytes.Equal(want, s.seen) {
		i := 0
		for want[i] == s.seen[i] {
			i++
		}
		w.require(false, "%v saw %#x at offset %d of region %d, want %#x", s.by, s.seen[i], s.offset+i, r.Remote().Key, want[i])
	}
}

// checkWriteReports counts the entries that writes cause: CQ data and refusals.
func (w *simWorld) checkWriteReports(e *simEnd, writes []*simOp) {
	surely, perhaps := 0, 0
	for _, o := range writes {
		w.require(!o.reported || !o.notSent(), "%v arrived although it was reported as not sent", o)
		switch {
		case o.refusal != nil && o.level == op.Local && o.err == nil:
			surely++
		case o.refusal != nil || o.region.atClose != nil || o.region.failing:
			perhaps++
		case o.err == nil && !e.mayBreak:
			w.require(o.reported == o.hasData, "the CQ data of %v was lost", o)
		}
	}
	w.require(e.refusals <= surely+perhaps && (e.refusals >= surely || e.mayBreak),
		"%s heard of %d refusals, want %d to %d", e.name, e.refusals, surely, surely+perhaps)
}

// checkWords replays e's atomics, with every value that each word may have.
func (w *simWorld) checkWords(e *simEnd) {
	for _, word := range simWords {
		possible := []uint64{0}
		for _, o := range e.outgoing {
			if o.kind != op.Atomic || o.offset != int(word.Addr) || o.notSent() {
				continue
			}
			if !errors.Is(o.err, op.ErrOutcomeUnknown) {
				w.require(slices.Contains(possible, o.old), "%v fetched %#x, want one of %#x", o, o.old, possible)
				possible = []uint64{simApply(o.atomic, o.old)}
				continue
			}
			for _, old := range possible {
				possible = append(possible, simApply(o.atomic, old))
			}
			slices.Sort(possible)
			possible = slices.Compact(possible)
		}
		p := e.other.words.memory[word.Addr:]
		got := binary.NativeEndian.Uint64(p)
		if word.Len == 4 {
			got = uint64(binary.NativeEndian.Uint32(p))
		}
		w.require(slices.Contains(possible, got), "the word at %d ends as %#x, want one of %#x", word.Addr, got, possible)
	}
}

// simApply works in the high bits, where one rule serves both widths.
func simApply(a rma.Atomic, old uint64) uint64 {
	shift := 64 - 8*a.Remote.Len
	x, y := old<<shift, a.Operand<<shift
	swapped := x
	if x == a.Compare<<shift {
		swapped = y
	}
	return map[rma.AtomicOp]uint64{
		rma.Add: x + y, rma.And: x & y, rma.Or: x | y, rma.Xor: x ^ y,
		rma.Min: min(x, y), rma.SignedMin: uint64(min(int64(x), int64(y))),
		rma.Max: max(x, y), rma.SignedMax: uint64(max(int64(x), int64(y))),
		rma.Multiply: x * a.Operand, rma.Swap: y, rma.CompareAndSwap: swapped,
	}[a.Op] >> shift
}
