// Package netload does each test's work over Go's net package, as a baseline.
//
// It is written as a good Go program would be: reads are buffered, and writes
// gather until the writer would otherwise wait.
package netload

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/bench/internal/pattern"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

const (
	// A frame is a caller, a sequence number, and a payload whose size the plan gives.
	headerSize = 8
	// fenceCaller marks the empty frame that ends a phase, and its answer.
	fenceCaller = 1<<32 - 1
	// Unread requests must fit the socket's buffers, or both sides could block in a write.
	maxRequestBytes = 8 << 10
)

// payloadSizes returns the payload of the client's frames and of the server's,
// and whether the server replies at all.
func payloadSizes(p plan.Plan) (request, reply int64, replies bool) {
	switch {
	case p.Test.Verb == plan.Call:
		return plan.RequestSize - headerSize, p.Size, true
	case p.Test.Verb == plan.Read:
		return 0, p.Size, true
	case p.Test.Streams:
		return p.Size, 0, false
	}
	return p.Size, p.Size, true
}

// conn is one connection of either side.
type conn struct {
	net.Conn
	index  int
	verify bool
	in     *bufio.Reader
	out    writer
	header [headerSize]byte
}

// newConn takes the size of the payloads that it will read.
func newConn(socket net.Conn, index int, p plan.Plan, incoming int64) *conn {
	const directFrom, justHeaders = 64 << 10, 512
	readBuffer := p.NetBuffer()
	if incoming >= directFrom {
		readBuffer = justHeaders // bufio then reads the payload straight to its place
	}
	return &conn{
		Conn: socket, index: index, verify: p.Verify,
		in: bufio.NewReaderSize(socket, readBuffer), out: writer{socket: socket, copied: make([]byte, 0, p.NetBuffer())},
	}
}

func (c *conn) key(caller, sequence uint32) pattern.Key {
	return pattern.Key{Conn: c.index, Caller: int(caller), Sequence: uint64(sequence)}
}

func putHeader(frame []byte, caller, sequence uint32) {
	binary.BigEndian.PutUint32(frame, caller)
	binary.BigEndian.PutUint32(frame[4:], sequence)
}

// stamp completes a frame and returns it.
func (c *conn) stamp(frame []byte, caller, sequence uint32) []byte {
	putHeader(frame, caller, sequence)
	if c.verify {
		c.key(caller, sequence).Fill(frame[headerSize:])
	}
	return frame
}

func (c *conn) readFull(p []byte) error {
	_, err := io.ReadFull(c.in, p)
	return err
}

func (c *conn) readHeader() (caller, sequence uint32, err error) {
	err = c.readFull(c.header[:])
	return binary.BigEndian.Uint32(c.header[:]), binary.BigEndian.Uint32(c.header[4:]), err
}

func (c *conn) readPayload(p []byte, caller, sequence uint32) error {
	if err := c.readFull(p); err != nil || !c.verify {
		return err
	}
	return c.key(caller, sequence).Check(p)
}

// readReply reads the next frame, which must be the caller's.
func (c *conn) readReply(p []byte, caller, sequence uint32) error {
	gotCaller, gotSequence, err := c.readHeader()
	if err != nil {
		return err
	}
	if gotCaller != caller || gotSequence != sequence {
		return fmt.Errorf("got reply %d for caller %d, want reply %d for caller %d", gotSequence, gotCaller, sequence, caller)
	}
	return c.readPayload(p, caller, sequence)
}

// send gathers a frame, which the caller may stamp again at once.
func (c *conn) send(frame []byte, caller, sequence uint32) error {
	err := c.out.write(c.stamp(frame, caller, sequence))
	if err == nil && c.verify && len(frame) > copyLimit { // the next stamp changes the payload
		return c.out.flush()
	}
	return err
}

// flushBefore sends what has gathered, if reading a frame with that much payload might wait.
func (c *conn) flushBefore(payload int) error {
	arrived := c.in.Buffered()
	if secured, ok := c.Conn.(*secureConn); ok {
		// This counts a little too much, which is safe: a frame that has begun to arrive needs nothing from us.
		arrived += secured.wire.in.Buffered()
	}
	if arrived >= headerSize+payload {
		return nil
	}
	return c.out.flush()
}

func (c *conn) writeFence() error {
	if err := c.send(make([]byte, headerSize), fenceCaller, 0); err != nil {
		return err
	}
	return c.out.flush()
}

// closeOn returns err. After a failure it ends whoever else reads or writes.
func (c *conn) closeOn(err error) error {
	if err != nil {
		_ = c.Close() // the run is lost
	}
	return err
}

// conns is the connections of one side.
type conns []*conn

// Close closes every connection.
func (cs conns) Close() {
	for _, c := range cs {
		if c != nil {
			_ = c.Close() // nothing is left to lose
		}
	}
}

// TCP returns the kernel's account of each connection.
func (cs conns) TCP() (accounts []host.TCP) {
	for _, c := range cs {
		socket := c.Conn
		if secured, ok := socket.(*secureConn); ok {
			socket = secured.wire.Conn
		}
		accounts = append(accounts, host.TCPOf(socket))
	}
	return accounts
}

// each runs work on all connections at once. The first failure, or the end of
// ctx, closes them all, which is what ends a blocked read or write.
func (cs conns) each(ctx context.Context, work func(*conn) error) error {
	defer context.AfterFunc(ctx, cs.Close)()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var group errgroup.Group
	for _, c := range cs {
		group.Go(func() error {
			err := work(c)
			if err != nil && ctx.Err() == nil {
				fail(err)
				cs.Close()
			}
			return err
		})
	}
	if group.Wait() != nil {
		return context.Cause(ctx)
	}
	return nil
}

func newFrame(payload int64) []byte { return pattern.NewBuffer(headerSize + payload) }
