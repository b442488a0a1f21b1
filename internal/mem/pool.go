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

// Clone returns a pooled copy of src.
func (p *Pool) Clone(src []byte) []byte {
	buf := p.Get(len(src))
	copy(buf, src)
	return buf
}

// Put takes back a buffer from Get, or nil.
func (p *Pool) Put(buf []byte) {
	class := classOf(cap(buf))
	if buf != nil && class <= largestClass && p.kept+cap(buf) <= poolBytes {
		p.free[class] = append(p.free[class], buf)
		p.kept += cap(buf)
	}
}
