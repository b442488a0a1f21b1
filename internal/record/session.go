package record

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"syscall"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/op"
)

// Session is one end of a TLS connection, without any I/O.
type Session struct {
	conn      *tls.Conn
	pipe      pipe
	handshake *handshake // nil once it has succeeded
	peer      *life.Credential
}

func newSession(local, remote netip.AddrPort) *Session {
	return &Session{pipe: pipe{local: local, remote: remote}, handshake: newHandshake()}
}

func sealedSize(plain int) int { return plain + (plain+maxPlain-1)/maxPlain*overhead }

// seal puts the first n bytes of bufs in dst, as records that are full but for the last. Short
// buffers are gathered in scratch. It stops before a record whose memory faults.
func (s *Session) seal(dst []byte, bufs [][]byte, n int, scratch *[maxPlain]byte) (sealed []byte, taken int, err error) {
	s.pipe.out = dst[:0]
	rest := cursor{more: bufs}
	ok := mem.Guard(func() {
		for taken < n {
			size := min(n-taken, maxPlain)
			plain := rest.next(size)
			if len(plain) < size {
				for plain = append(scratch[:0], plain...); len(plain) < size; {
					plain = append(plain, rest.next(size-len(plain))...)
				}
			}
			if _, err = s.conn.Write(plain); err != nil {
				return
			}
			taken += size
		}
	})
	switch _, sealed = s.pipe.take(); {
	case err != nil:
		return nil, 0, failure(err)
	case len(sealed) != sealedSize(taken):
		panic("record: crypto/tls has made records of an unexpected size")
	case !ok && taken == 0:
		return nil, 0, syscall.EFAULT
	}
	return sealed, taken, nil
}

// cursor walks through buffers.
type cursor struct {
	present []byte
	more    [][]byte
}

// next returns at most n bytes, and at least one.
func (c *cursor) next(n int) []byte {
	if len(c.present) == 0 {
		c.present, c.more = c.more[0], c.more[1:]
	}
	p := c.present[:min(n, len(c.present))]
	c.present = c.present[len(p):]
	return p
}

// canOpen reports whether open would get anywhere with some input.
func (s *Session) canOpen(in []byte) bool { return s.pipe.unopened > 0 || firstRecord(in) > 0 }

// open fills bufs from the whole records of in, each of which is authenticated before any of it is
// copied. It returns the rest of in, and what must be sent in reply. After the peer's close_notify the
// error is io.EOF, and if bufs fault it is EFAULT, after which the session can go on.
func (s *Session) open(bufs [][]byte, in []byte) (n int, rest, reply []byte, err error) {
	s.pipe.in = in
	ok := mem.Guard(func() {
		for _, p := range bufs {
			for len(p) > 0 {
				if err != nil || !s.canOpen(s.pipe.in) {
					return
				}
				var got int
				if got, err = s.conn.Read(p); got < len(p) {
					s.pipe.unopened = 0
				} else {
					s.pipe.unopened -= got
				}
				n, p = n+got, p[got:]
			}
		}
	})
	switch rest, reply = s.pipe.take(); {
	case !ok:
		err = syscall.EFAULT
	case err == nil || errors.Is(err, errNoInput):
		err = nil
	case !errors.Is(err, io.EOF):
		err = failure(err)
	}
	return n, rest, reply, err
}

// closeNotify returns the record which tells the peer that nothing has been cut off.
func (s *Session) closeNotify() []byte {
	_ = s.conn.CloseWrite() // the pipe takes everything
	_, out := s.pipe.take()
	return out
}

func failure(err error) error {
	return fmt.Errorf("%w: the stream was altered, or the peer has refused this end: %w", op.ErrTLS, err)
}
