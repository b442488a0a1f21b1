package netload

import (
	"bufio"
	"crypto/tls"
	"net"
	"sync"
)

// recordSize is the most plaintext in a TLS record.
const recordSize = 16 << 10

// secureConn is a tls.Conn that batches. A bare one has no writev: it makes a
// record of every buffer, however short, and a system call of every record.
type secureConn struct {
	*tls.Conn
	wire   *wire
	record []byte // plaintext that does not fill a record yet
}

// secure takes tls.Client or tls.Server, and the size of the buffers for ciphertext.
func secure(socket net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config, buffer int) *secureConn {
	w := &wire{Conn: socket, in: bufio.NewReaderSize(socket, buffer), out: bufio.NewWriterSize(socket, buffer)}
	return &secureConn{Conn: side(w, config), wire: w}
}

// Close does not wait to send a close_notify. It is the fences that show a phase to be whole.
func (c *secureConn) Close() error { return c.wire.Close() }

func (c *secureConn) Write(p []byte) (int, error) {
	if err := c.writev(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// writev sends the parts in records that are full but for the last.
func (c *secureConn) writev(parts ...[]byte) (err error) {
	c.wire.cork()
	for i := 0; i < len(parts) && err == nil; i++ {
		err = c.seal(parts[i], i == len(parts)-1)
	}
	if err != nil {
		return err // and crypto/tls will write no more
	}
	return c.wire.uncork()
}

// seal copies only the ends of p, where they share a record with its neighbours.
func (c *secureConn) seal(p []byte, isLast bool) error {
	if len(c.record) > 0 {
		n := min(len(p), recordSize-len(c.record))
		if c.record, p = append(c.record, p[:n]...), p[n:]; len(c.record) < recordSize && !isLast {
			return nil
		}
		if _, err := c.Conn.Write(c.record); err != nil {
			return err
		}
	}
	n := len(p)
	if !isLast {
		n -= n % recordSize
	}
	c.record = append(c.record[:0], p[n:]...)
	_, err := c.Conn.Write(p[:n])
	return err
}

// wire is the socket under a tls.Conn. It reads many records at once, and while corked writes so too.
type wire struct {
	net.Conn
	in *bufio.Reader

	mu     sync.Mutex // a reader may write too, to send an alert
	out    *bufio.Writer
	corked bool
}

func (w *wire) Read(p []byte) (int, error) { return w.in.Read(p) }

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.corked {
		return w.out.Write(p)
	}
	return w.Conn.Write(p)
}

func (w *wire) cork() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.corked = true
}

func (w *wire) uncork() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.corked = false
	return w.out.Flush()
}
