package wire

import (
	"encoding/binary"
	"math"

	"github.com/ringfab/ringfab/internal/bswap"
	"github.com/ringfab/ringfab/op"
)

// words walks the optional part of a header.
type words []byte

func (w words) put(v uint64) words {
	binary.NativeEndian.PutUint64(w, v)
	return w[wordSize:]
}

func (w words) get(v *uint64) words {
	*v = binary.NativeEndian.Uint64(w)
	return w[wordSize:]
}

// Encode fills b, whose length must be h.Size(). The id counts the frames of
// one direction, which debug builds of libfabric check.
func (h *Header) Encode(b []byte, id uint8, swap bool) {
	_ = b[MinHeader-1]
	b[0], b[1] = version, byte(h.Op)
	binary.NativeEndian.PutUint16(b[2:], uint16(h.Flags))
	b[4], b[5], b[6], b[7] = h.Code, 0, byte(len(b)), id
	binary.NativeEndian.PutUint64(b[8:], uint64(len(b)+h.Payload))
	if h.Op == Ack {
		b[1], b[4] = byte(Msg), ackMark
	}
	if len(b) > MinHeader {
		h.encodeWords(b)
	}
	if swap {
		bswap.Header(b)
	}
}

// The first eight bytes of a Msg and of a Tag that have no flags and the id 0, as a little-endian number.
const (
	fastMsg = MinHeader<<48 | uint64(Msg)<<8 | version
	fastTag = (MinHeader+wordSize)<<48 | uint64(Tag)<<8 | version
)

// FastSize returns the length of the header that EncodeFast writes.
func FastSize(tagged bool) int {
	if tagged {
		return MinHeader + wordSize
	}
	return MinHeader
}

// EncodeFast is Encode, without swapping, for a Msg or a Tag that has no flags.
// The frame has room for its payload too.
func EncodeFast(frame []byte, id uint8, tag uint64, tagged bool) {
	first := fastMsg
	if tagged {
		first = fastTag
		binary.NativeEndian.PutUint64(frame[MinHeader:], tag)
	}
	binary.NativeEndian.PutUint64(frame[8:], uint64(len(frame)))
	binary.LittleEndian.PutUint64(frame, uint64(id)<<56|first)
}

// DecodeFast returns the lengths of the frame at the start of b and of its header, if EncodeFast
// could have written that frame and it is whole. Otherwise both are 0.
func DecodeFast(b []byte) (size, headerSize int, tag uint64) {
	if len(b) < MinHeader+wordSize {
		return 0, 0, 0
	}
	switch binary.LittleEndian.Uint64(b) &^ (0xff << 56) {
	case fastMsg:
		headerSize = MinHeader
	case fastTag:
		headerSize, tag = MinHeader+wordSize, binary.NativeEndian.Uint64(b[MinHeader:])
	default:
		return 0, 0, 0
	}
	if n := binary.NativeEndian.Uint64(b[8:]); n >= uint64(headerSize) && n <= uint64(len(b)) {
		return int(n), headerSize, tag
	}
	return 0, 0, 0
}

func (h *Header) encodeWords(b []byte) {
	w := words(b[MinHeader:])
	if h.HasData() {
		w = w.put(h.Data)
	}
	if layouts[h.Op].iovs {
		b[5] = byte(len(h.IOVs))
		for _, iov := range h.IOVs {
			w = w.put(iov.Addr).put(iov.Len).put(iov.Key)
		}
	}
	switch h.Op {
	case Tag:
		w.put(h.Tag)
	case Announce:
		w = w.put(h.Tag).put(h.Count)
	case Atomic:
		w.put(h.Value).put(h.Compare)
	case Answer, Vector:
		w.put(h.Value)
	case Refuse, Invite:
		w.put(h.Value).put(h.Count)
	case Credit, Heartbeat, Interlock, Joined, Defer, Piece, Outcome, Abandon:
		w.put(h.Count)
	}
	if h.isWide() {
		w.put(h.Value)
	}
}

// Decode reads a header from the start of b and returns its length, or 0 if b
// holds only part of one. A whole header is swapped in place if swap is set.
func (h *Header) Decode(b []byte, swap bool) (int, error) {
	if len(b) < MinHeader {
		return 0, nil
	}
	headerSize := int(b[6])
	if headerSize < MinHeader || headerSize > MaxHeader {
		return 0, Violation("frame header of %d bytes, want %d to %d", headerSize, MinHeader, MaxHeader)
	}
	if len(b) < headerSize {
		return 0, nil
	}
	b = b[:headerSize]
	if swap {
		bswap.Header(b)
	}
	kind, code, flags, size := Op(b[1]), b[4], Flags(binary.NativeEndian.Uint16(b[2:])), binary.NativeEndian.Uint64(b[8:])
	if kind >= Ack {
		return 0, Violation("unknown frame op %d", kind)
	}
	if kind == Msg && code == ackMark {
		kind = Ack
	}
	if size < uint64(headerSize) || size > math.MaxInt || (size > uint64(headerSize) && !layouts[kind].payload) {
		return 0, Violation("frame of op %d has %d bytes, with a header of %d", b[1], size, headerSize)
	}
	h.Op, h.Code, h.Flags, h.Payload = kind, code, flags, int(size)-headerSize
	switch plain := flags&FlagData == 0; {
	case plain && kind == Msg:
	case plain && kind == Tag && headerSize >= MinHeader+wordSize:
		h.Tag = binary.NativeEndian.Uint64(b[MinHeader:])
	default:
		return headerSize, h.decodeWords(b)
	}
	return headerSize, nil
}

func (h *Header) decodeWords(b []byte) error {
	hasIOVs := layouts[h.Op].iovs
	if hasIOVs {
		if b[5] > op.MaxSegments {
			return Violation("frame with %d ranges, at most %d allowed", b[5], op.MaxSegments)
		}
		if cap(h.IOVs) < op.MaxSegments {
			h.IOVs = make([]IOV, op.MaxSegments)
		}
		h.IOVs = h.IOVs[:b[5]]
	}
	if len(b) < h.Size() {
		return Violation("frame of op %d needs a header of %d bytes, has %d", h.Op, h.Size(), len(b))
	}
	w := words(b[MinHeader:])
	if h.HasData() {
		w = w.get(&h.Data)
	}
	switch {
	case hasIOVs:
		for i := range h.IOVs {
			iov := &h.IOVs[i]
			w = w.get(&iov.Addr).get(&iov.Len).get(&iov.Key)
		}
		if h.Op == Atomic {
			w.get(&h.Value).get(&h.Compare)
		} else if h.Op == Vector || h.isWide() {
			w.get(&h.Value)
		}
		return h.checkRanges()
	case h.Op == Tag:
		w.get(&h.Tag)
	case h.Op == Announce:
		w = w.get(&h.Tag).get(&h.Count)
		if h.Count > math.MaxInt-MaxHeader {
			return Violation("announced message of %d bytes", h.Count)
		}
	case h.Op == Answer:
		w.get(&h.Value)
	case h.Op == Refuse || h.Op == Invite:
		w.get(&h.Value).get(&h.Count)
	case h.Op == Credit || h.Op == Heartbeat || h.Op == Interlock || h.Op >= Joined && h.Op <= Abandon:
		w.get(&h.Count)
	}
	if h.isWide() {
		w.get(&h.Value)
	}
	return nil
}

func (h *Header) checkRanges() error {
	const most = math.MaxInt - MaxHeader
	var total uint64
	for _, iov := range h.IOVs {
		if iov.Len > most-total {
			return Violation("ranges of more than %d bytes in one frame", most)
		}
		total += iov.Len
	}
	if h.Op == Write && total < uint64(h.Payload) {
		return Violation("write of %d bytes to ranges of %d", h.Payload, total)
	}
	if h.Op == Atomic && (len(h.IOVs) != 1 || (total != 4 && total != 8)) {
		return Violation("atomic on %d bytes in %d ranges", total, len(h.IOVs))
	}
	if h.Op == Vector {
		return h.checkVector()
	}
	return nil
}
