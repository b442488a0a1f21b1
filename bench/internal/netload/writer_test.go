package netload

import (
	"bytes"
	"net"
	"testing"

	"github.com/ringfab/ringfab/bench/internal/plan"
)

// recorder is a socket that keeps what is written, and counts the calls.
type recorder struct {
	net.Conn
	got    bytes.Buffer
	writes int
}

func (r *recorder) Write(p []byte) (int, error) {
	r.writes++
	return r.got.Write(p)
}

func TestWriterKeepsOrderAndLetsHeadersBeReused(t *testing.T) {
	socket, want := new(recorder), new(bytes.Buffer)
	c := newConn(socket, 0, plan.Plan{Conns: 1 << 16}, 0)
	frames := [][]byte{newFrame(0), newFrame(100), newFrame(copyLimit - headerSize), newFrame(copyLimit), newFrame(lendLimit / 3)}
	for i := range uint32(200) {
		frame := c.stamp(frames[i*i%7%5], 0, i)
		want.Write(frame)
		if err := c.out.write(frame); err != nil {
			t.Fatal(err)
		}
	}
	if err := c.out.flush(); err != nil || !bytes.Equal(socket.got.Bytes(), want.Bytes()) {
		t.Fatalf("%d bytes came out of %d, or in another order: %v", socket.got.Len(), want.Len(), err)
	}
}

func TestSmallFramesShareSystemCalls(t *testing.T) {
	socket := new(recorder)
	c, frame := newConn(socket, 0, plan.Plan{Conns: 1}, 0), newFrame(64)
	for i := range uint32(1000) {
		if err := c.send(frame, 0, i); err != nil {
			t.Fatal(err)
		}
	}
	if err := c.writeFence(); err != nil || socket.writes != 1 {
		t.Fatalf("1,000 frames took %d writes: %v", socket.writes, err)
	}
}
