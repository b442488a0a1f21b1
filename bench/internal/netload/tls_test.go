package netload

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/certs"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

func throwawayTLS(t *testing.T) *tls.Config {
	t.Helper()
	throwaway, err := certs.NewThrowaway()
	if err != nil {
		t.Fatal(err)
	}
	config, err := throwaway.Config()
	if err != nil {
		t.Fatal(err)
	}
	return config
}

// counter is a socket that counts what is written.
type counter struct {
	net.Conn
	bytes, writes int
}

func (c *counter) Write(p []byte) (int, error) {
	c.bytes, c.writes = c.bytes+len(p), c.writes+1
	return c.Conn.Write(p)
}

func TestRecordsAreFullAndShareSystemCalls(t *testing.T) {
	const recordOverhead = 22
	p, config := plan.Plan{Conns: 1}, throwawayTLS(t)
	near, far := net.Pipe()
	defer near.Close()
	socket := &counter{Conn: near}
	secured := secure(socket, tls.Client, config, p.NetBuffer())
	var got, want bytes.Buffer
	var reader errgroup.Group
	reader.Go(func() error {
		_, err := io.Copy(&got, tls.Server(far, config))
		return err
	})
	if err := secured.Handshake(); err != nil {
		t.Fatal(err)
	}
	socket.bytes, socket.writes = 0, 0

	c := newConn(secured, 0, p, 0)
	for _, size := range []int64{0, recordSize, 100, 3 * recordSize, recordSize - headerSize, 100_001} {
		frame := newFrame(size)
		if err := c.send(frame, 0, 0); err != nil {
			t.Fatal(err)
		}
		want.Write(frame)
	}
	if err := c.out.flush(); err != nil {
		t.Fatal(err)
	}
	c.Close()
	if err := reader.Wait(); err != nil || !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Fatalf("%d bytes came out of %d, or in another order: %v", got.Len(), want.Len(), err)
	}
	if records := (socket.bytes - want.Len()) / recordOverhead; records != want.Len()/recordSize+1 || socket.writes != 1 {
		t.Errorf("%d bytes took %d records and %d writes", want.Len(), records, socket.writes)
	}
}
