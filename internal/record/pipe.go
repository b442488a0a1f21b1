package record

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"time"
)

// The sizes of TLS 1.3's records (RFC 8446, section 5).
const (
	headerSize = 5
	overhead   = headerSize + 1 + 16 // with the inner type and the tag
	maxPlain   = 16 << 10
	fullRecord = maxPlain + overhead
	maxRecord  = headerSize + maxPlain + 256
	alertSize  = 2 + overhead
)

// firstRecord returns the length of the record that p begins with, or 0 if that is not whole.
// Of one that is too long it counts the header, which is enough for crypto/tls to refuse.
func firstRecord(p []byte) int {
	if len(p) < headerSize {
		return 0
	}
	switch size := headerSize + int(binary.BigEndian.Uint16(p[3:])); {
	case size > maxRecord:
		return headerSize
	case size <= len(p):
		return size
	}
	return 0
}

// pipe is the net.Conn under a tls.Conn. It gives that one whole record at a time, so we know
// what it holds, and its buffer stays small.
type pipe struct {
	in, out []byte
	left    int // of the record that is being read
	// unopened is at least as much as the tls.Conn still has of that record's plaintext.
	unopened int
	// wait returns once there is more input. It is nil after the handshake.
	wait func() error

	local, remote netip.AddrPort
}

// errNoInput is temporary to crypto/tls, which goes on at the next Read.
var errNoInput = os.ErrDeadlineExceeded

func (p *pipe) Read(b []byte) (int, error) {
	for p.left == 0 {
		if p.left = firstRecord(p.in); p.left > 0 {
			p.unopened = max(p.left-overhead, 0)
		} else if p.wait == nil {
			return 0, errNoInput
		} else if err := p.wait(); err != nil {
			return 0, err
		}
	}
	n := copy(b, p.in[:p.left])
	p.in, p.left = p.in[n:], p.left-n
	return n, nil
}

func (p *pipe) Write(b []byte) (int, error) {
	p.out = append(p.out, b...)
	return len(b), nil
}

// take returns what has not been read and what has been written, and forgets both.
func (p *pipe) take() (rest, out []byte) {
	rest, out, p.in, p.out = p.in, p.out, nil, nil
	return rest, out
}

func (p *pipe) LocalAddr() net.Addr            { return net.TCPAddrFromAddrPort(p.local) }
func (p *pipe) RemoteAddr() net.Addr           { return net.TCPAddrFromAddrPort(p.remote) }
func (*pipe) Close() error                     { return nil }
func (*pipe) SetDeadline(time.Time) error      { return nil }
func (*pipe) SetReadDeadline(time.Time) error  { return nil }
func (*pipe) SetWriteDeadline(time.Time) error { return nil }
