package netload

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"net"
	"time"

	"github.com/ringfab/ringfab/bench/internal/disk"
	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

// dialTimeout bounds the opening of one connection, with its handshake.
const dialTimeout = 30 * time.Second

// Client is the driving side of one run.
type Client struct {
	plan             plan.Plan
	toMemory, toFile conns
	callers          [][]caller    // by connection to memory
	files            []*fileClient // by connection to the file
}

// caller is one goroutine's buffers.
type caller struct {
	request, reply []byte
	sequence       uint32
	replied        chan error
}

// Dial opens the run's connections, with TLS unless config is nil.
// It is told the size of the server's file, if the plan has one.
func Dial(ctx context.Context, address string, config *tls.Config, p plan.Plan, token uint64, fileSize int64) (*Client, error) {
	client := &Client{plan: p}
	var walk *disk.Walk
	if p.File {
		walk = disk.NewWalk(p, fileSize)
	}
	toMemory, toFile := connCounts(p)
	for index := range toMemory + toFile {
		socket, err := dial(ctx, address, config, p)
		if err == nil {
			if index < toMemory {
				client.addCallers(socket)
			} else {
				client.addFileClient(socket, walk)
			}
			_, err = socket.Write(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, token), uint32(index)))
		}
		if err != nil {
			client.Close()
			return nil, err
		}
	}
	return client, nil
}

func (cl *Client) addCallers(socket net.Conn) {
	requestSize, replySize, _ := payloadSizes(cl.plan)
	callers := make([]caller, 1)
	if cl.plan.Test.Verb == plan.Call {
		callers = make([]caller, cl.plan.Window)
	}
	for i := range callers {
		callers[i] = caller{request: newFrame(requestSize), reply: newFrame(replySize)[headerSize:], replied: make(chan error, 1)}
	}
	cl.toMemory, cl.callers = append(cl.toMemory, newConn(socket, len(cl.toMemory), cl.plan, replySize)), append(cl.callers, callers)
}

func (cl *Client) addFileClient(socket net.Conn, walk *disk.Walk) {
	c := newFileConn(socket, len(cl.toFile), cl.plan, !cl.plan.WritesFile())
	cl.toFile, cl.files = append(cl.toFile, c), append(cl.files, newFileClient(c, cl.plan, walk))
}

// Close closes every connection.
func (cl *Client) Close() {
	cl.toMemory.Close()
	cl.toFile.Close()
}

// TCP returns the kernel's account of each connection.
func (cl *Client) TCP() []host.TCP { return append(cl.toMemory.TCP(), cl.toFile.TCP()...) }

func dial(ctx context.Context, address string, config *tls.Config, p plan.Plan) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil || config == nil {
		return socket, err
	}
	secured := secure(socket, tls.Client, config, p.NetBuffer())
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = secured.Close() // it has carried nothing
		return nil, err
	}
	return secured, nil
}

// Drive runs one phase, and returns once the server has confirmed its last byte.
func (cl *Client) Drive(ctx context.Context, phase *meter.Phase) error {
	switch {
	case !cl.plan.File:
		return cl.driveMemory(ctx, phase)
	case cl.plan.Beside > 0:
		return cl.besideBulk(ctx, phase)
	case cl.plan.Test.Streams:
		return cl.toFile.each(ctx, func(c *conn) error { return cl.files[c.index].stream(phase.Claim, func() { phase.Count(1) }) })
	}
	return cl.exchange(ctx, phase, cl.toFile, func(c *conn) error { return cl.files[c.index].roundTrip() })
}

func (cl *Client) driveMemory(ctx context.Context, phase *meter.Phase) error {
	switch test := cl.plan.Test; {
	case test.Verb == plan.Call:
		return cl.toMemory.each(ctx, func(c *conn) error { return multiplex(ctx, c, cl.callers[c.index], phase, cl.pause) })
	case test.Streams && test.Verb == plan.Read:
		return cl.toMemory.each(ctx, func(c *conn) error { return cl.fetch(c, phase) })
	case test.Streams:
		return cl.toMemory.each(ctx, func(c *conn) error { return cl.stream(c, phase) })
	}
	return cl.exchange(ctx, phase, cl.toMemory, cl.roundTrip)
}

func fence(c *conn) error {
	if err := c.writeFence(); err != nil {
		return err
	}
	return c.readReply(nil, fenceCaller, 0)
}

// exchange times one round trip at a time, on each connection in turn.
func (cl *Client) exchange(ctx context.Context, phase *meter.Phase, cs conns, roundTrip func(*conn) error) error {
	defer context.AfterFunc(ctx, cl.Close)()
	for turn := 0; phase.Claim(); turn++ {
		cl.pause()
		start := phase.Now()
		if err := roundTrip(cs[turn%len(cs)]); err != nil {
			return err
		}
		latency := phase.Now() - start
		if cl.plan.PingPongs() {
			latency /= 2
		}
		phase.Record(latency)
	}
	return cs.each(ctx, fence)
}

func (cl *Client) roundTrip(c *conn) error {
	me := &cl.callers[c.index][0]
	me.sequence++
	if _, err := c.Write(c.stamp(me.request, 0, me.sequence)); err != nil {
		return err
	}
	return c.readReply(me.reply, 0, me.sequence)
}

func (cl *Client) stream(c *conn, phase *meter.Phase) error {
	// Counting each of a stream of small frames would be a good part of their cost.
	countEvery, uncounted := max(1, copyLimit/(cl.plan.Size+headerSize)), int64(0)
	for me := &cl.callers[c.index][0]; phase.Claim(); me.sequence++ {
		if err := c.send(me.request, 0, me.sequence); err != nil {
			return err
		}
		if uncounted++; uncounted == countEvery {
			phase.Count(uncounted)
			uncounted = 0
		}
	}
	phase.Count(uncounted)
	return fence(c)
}

// fetch keeps a window of requests in flight, as a stream of RMA reads does.
func (cl *Client) fetch(c *conn, phase *meter.Phase) error {
	window := uint32(min(cl.plan.Window, maxRequestBytes/headerSize))
	me := &cl.callers[c.index][0]
	for asked := me.sequence; ; me.sequence++ {
		for ; asked-me.sequence < window && phase.Claim(); asked++ {
			if err := c.send(me.request, 0, asked); err != nil {
				return err
			}
		}
		if asked == me.sequence {
			return fence(c)
		}
		// Requests leave half a window at a time, which keeps the server busy.
		if len(c.out.copied) > int(window/2)*headerSize {
			if err := c.out.flush(); err != nil {
				return err
			}
		}
		if err := c.flushBefore(len(me.reply)); err != nil {
			return err
		}
		if err := c.readReply(me.reply, 0, me.sequence); err != nil {
			return err
		}
		phase.Count(1)
	}
}
