package mem

import "math/bits"

const (
	smallestClass = 6  // 64 bytes
	largestClass  = 22 // 4 MiB
	poolBytes     = 16 << 20
)

// Pool reuses buffers in power-of-two sizes. It keeps at most 16 MiB, and is
// not safe for concurrent use.
type Pool struct {
	free [largestClass + 1][][]byte
	kept int

	staging   []byte
	borrowers []*[]byte // that may still refer to it
}

func classOf(n int) int { return bits.Len(uint(max(n, 1<<smallestClass) - 1)) }

// Get returns n bytes of any content.
func (p *Pool) Get(n int) []byte {
	class := classOf(n)
	if class > largestClass {
		return make([]byte, n)
	}
	last := len(p.free[class]) - 1
	if last < 0 {
		return make([]byte, n, 1<<class)
	}
	buf := p.free[class][last]
	p.free[class][last] = nil
	p.free[class] = p.free[class][:last]
	p.kept -= cap(buf)
	return buf[:n]
}

// GetAligned returns n bytes at a multiple of align, and the buffer to Put.
func (p *Pool) GetAligned(n, align int) (aligned, buf []byte) {
	if buf = p.Get(max(n, align)); Address(buf)%uintptr(align) != 0 { // the allocator aligns these, but does not promise to
		p.Put(buf)
		buf = p.Get(n + align)
	}
	return buf[-Address(buf)%uintptr(align):][:n], buf
}

// Clone returns a pooled copy of src.
func (p *Pool) Clone(src []byte) []byte {
	buf := p.Get(len(src))
	copy(buf, src)
	return buf
}

// SetStaging names the memory that CloneLazily may leave bytes in.
func (p *Pool) SetStaging(staging []byte) { p.staging = staging }

// CloneLazily sets *to to a Clone of src, for reading only. Bytes in staging memory
// are copied only at the next Evacuate, since most are put back before that.
func (p *Pool) CloneLazily(to *[]byte, src []byte) {
	if Within(src, p.staging) {
		*to, p.borrowers = src, append(p.borrowers, to)
	} else {
		*to = p.Clone(src)
	}
}

// Evacuate frees staging memory for new bytes.
func (p *Pool) Evacuate() {
	for i, buf := range p.borrowers {
		if p.borrowers[i] = nil; Within(*buf, p.staging) {
			*buf = p.Clone(*buf)
		}
	}
	p.borrowers = p.borrowers[:0]
}

// Put takes back a buffer from the pool, or nil.
func (p *Pool) Put(buf []byte) {
	class := classOf(cap(buf))
	if buf != nil && class <= largestClass && p.kept+cap(buf) <= poolBytes && !Within(buf, p.staging) {
		p.free[class] = append(p.free[class], buf)
		p.kept += cap(buf)
	}
}
