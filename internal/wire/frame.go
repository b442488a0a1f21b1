package wire

import "math"

const (
	// MinHeader is the length of the part that every frame header has.
	MinHeader = 16
	// MaxHeader is the longest frame header.
	MaxHeader = 120
	// TrailerSize is the length of the status that FlagTrailer announces.
	TrailerSize = 1
	// CopyLimit is the largest payload that is copied beside its header. A larger one
	// leaves from where it is.
	CopyLimit = 8 << 10
	// BulkFrom is the least payload that counts as bulk, and is striped over rails.
	BulkFrom = 64 << 10
	// MaxStockIndex is the highest rendezvous index that libfabric's frames can carry.
	MaxStockIndex = 255

	wordSize = 8
	iovSize  = 24
	ackMark  = 2 // the op_data that turns a Msg into an Ack
)

// Op is the kind of a frame.
type Op uint8

// libfabric's frames, then ringfab's.
const (
	Msg Op = iota
	Tag
	ReadRequest
	ReadResponse
	Write
	Announce // tag_rts: a message waits at its sender
	Clear    // cts: send the announced message
	Body     // data: the announced message

	Atomic
	Answer // to an Atomic, or to a refused ReadRequest
	Refuse // a Write; in place of its Ack if FlagAck is set
	Credit
	Goodbye
	Confirm
	Withdraw // an Announce
	Farewell // the answer to a Goodbye

	// These need FeatureUpkeep.
	Drain     // send no more messages
	Drained   // its answer, behind the last of them
	Heartbeat // never be silent for longer than Count milliseconds

	// These need FeatureLanes.
	Interlock // wait until Count frames of the other lane have taken effect
	Knock     // send an Invite
	Invite    // Value and Count are a token for Joins
	Joined    // how the Join for a slot has gone

	// These need FeatureFiles. But for Defer, Count is the number of a request's frame.
	Defer   // the Count oldest writes, or with DeferReads reads, are answered by number
	Piece   // the next bytes of such a read
	Outcome // the end of such a write, or of such a read that has failed
	Abandon // a write was cancelled, so nothing may pass it

	// Vector needs FeatureVectors. It is an atomic on many words, with the operands as its payload.
	Vector

	// Ack has no number of its own: on the wire it is a marked Msg.
	Ack
)

// The codes of a Defer.
const (
	DeferWrites = iota
	DeferReads
)

// Extension reports whether only ringfab ends may send o.
func (o Op) Extension() bool { return o >= Atomic && o < Ack }

// Notice reports whether o is about the connection's own life, and not about a transfer.
func (o Op) Notice() bool {
	return o == Goodbye || o == Farewell || o == Confirm || (o >= Drain && o <= Joined && o != Interlock)
}

// Needs returns the feature that both ends must have for o, if there is one.
func (o Op) Needs() Features {
	switch {
	case !o.Extension():
		return 0
	case o == Vector:
		return FeatureVectors
	case o >= Defer:
		return FeatureFiles
	case o >= Interlock:
		return FeatureLanes
	case o >= Drain:
		return FeatureUpkeep
	}
	return FeatureExtended
}

// Flags modify a frame.
type Flags uint16

// libfabric's flags, then ringfab's.
const (
	FlagData   Flags = 0x01 // CQ data is present
	FlagAck    Flags = 0x04
	FlagCommit Flags = 0x08 // an Ack that follows a sync, for a write to a file

	FlagUntagged Flags = 0x100 // on Announce
	FlagFetch    Flags = 0x100 // on Vector: a ReadResponse brings the old values
	FlagTrailer  Flags = 0x200 // on ReadResponse: the payload ends in a Status
	FlagWide     Flags = 0x400 // Value is a last word: a rendezvous index in place of the Code, or on a Write see Header
	FlagPaid     Flags = 0x800 // on Body: it costs credit, and has not waited for its Clear

	FlagStriped Flags = 0x1000 // the payload comes on rails, and Stripes follow the header in its place

	// These need FeatureFiles, and say what must wait for a disk.
	FlagLoose     Flags = 0x2000 // on Write: later frames may pass it
	FlagUnordered Flags = 0x4000 // it may pass the writes that wait for their Ack
	FlagInOrder   Flags = 0x8000 // on ReadRequest: it must not be deferred
)

// IOV is a range of the target's memory.
type IOV struct{ Addr, Len, Key uint64 }

// Header is a frame's header. Fields that its Op does not have are ignored by
// Encode, and left as they were by Decode.
type Header struct {
	Op    Op
	Code  uint8 // op_data: a rendezvous index, a Status or an atomic's operation
	Flags Flags

	Payload int    // bytes that follow the header
	Data    uint64 // CQ data
	Tag     uint64
	Count   uint64 // Announce: the message's length. Credit: bytes. Refuse: writes. Heartbeat: milliseconds. Interlock: frames.
	Value   uint64 // Atomic: the operand. Vector: the Element. Answer: the old value. Refuse: the key. With FlagWide: the index, or the bytes of a Write's earlier parts.
	Compare uint64
	IOVs    []IOV
}

// WantsAck reports whether the frame's sender waits for an Ack.
func (h *Header) WantsAck() bool { return h.Flags&(FlagAck|FlagCommit) != 0 }

// IsFlush reports whether the frame is a write of nothing that asks for an Ack.
func (h *Header) IsFlush() bool {
	return h.Op == Write && len(h.IOVs) == 0 && h.WantsAck() && !h.HasData()
}

// HasData reports whether the header carries CQ data. Other frames may repeat
// the flag without the word.
func (h *Header) HasData() bool { return h.Flags&FlagData != 0 && layouts[h.Op].data }

// Index returns which rendezvous an Announce, a Clear, a Body or a Withdraw is about.
func (h *Header) Index() uint64 {
	if h.isWide() {
		return h.Value
	}
	return uint64(h.Code)
}

// SetIndex is the reverse of Index. Only a peer that grants announcements takes
// one above MaxStockIndex.
func (h *Header) SetIndex(index uint32) {
	if index <= MaxStockIndex {
		h.Code = uint8(index)
	} else {
		h.Flags, h.Value = h.Flags|FlagWide, uint64(index)
	}
}

// Total returns the length of the whole operation that a Write is the last part of.
func (h *Header) Total() int {
	if h.isWide() {
		return int(min(h.Value, uint64(math.MaxInt-h.Payload))) + h.Payload
	}
	return h.Payload
}

func (h *Header) isWide() bool { return h.Flags&FlagWide != 0 && layouts[h.Op].index }

// layout says what follows the first 16 bytes of a frame, in this order.
type layout struct {
	data    bool  // CQ data, if flagged
	iovs    bool  // as many as the header counts
	fixed   uint8 // bytes of words that are always there
	index   bool  // a last word, with FlagWide
	payload bool
}

var layouts = [256]layout{
	Msg:          {data: true, payload: true},
	Tag:          {data: true, fixed: wordSize, payload: true},
	ReadRequest:  {iovs: true},
	ReadResponse: {payload: true},
	Write:        {data: true, iovs: true, index: true, payload: true},
	Announce:     {data: true, fixed: 2 * wordSize, index: true},
	Clear:        {index: true},
	Body:         {index: true, payload: true},
	Atomic:       {iovs: true, fixed: 2 * wordSize},
	Answer:       {fixed: wordSize},
	Refuse:       {fixed: 2 * wordSize},
	Credit:       {fixed: wordSize},
	Withdraw:     {index: true},
	Heartbeat:    {fixed: wordSize},
	Interlock:    {fixed: wordSize},
	Invite:       {fixed: 2 * wordSize},
	Joined:       {fixed: wordSize},
	Defer:        {fixed: wordSize},
	Piece:        {fixed: wordSize, payload: true},
	Outcome:      {fixed: wordSize},
	Abandon:      {fixed: wordSize},
	Vector:       {iovs: true, fixed: wordSize, payload: true},
}

// Size returns the length of h's encoding.
func (h *Header) Size() int {
	l := layouts[h.Op]
	size := MinHeader + int(l.fixed)
	if h.HasData() {
		size += wordSize
	}
	if l.iovs {
		size += iovSize * len(h.IOVs)
	}
	if h.isWide() {
		size += wordSize
	}
	return size
}

// Verdict is a receiver's answer to a frame's header.
type Verdict uint8

// The verdicts.
const (
	Proceed Verdict = iota // its payload may come
	Yield                  // offer it again in the next pass
	Pause                  // offer it again when told to resume
	Wait                   // Pause for the other lane, which a hang-up does not end
	Stall                  // Wait for a disk, which is our doing and not the peer's
)
