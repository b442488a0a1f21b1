package netload

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"net"
	"time"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

// dialTimeout bounds the opening of one connection, with its handshake.
const dialTimeout = 30 * time.Second

// Client is the driving side of one run.
type Client struct {
	conns
	plan    plan.Plan
	callers [][]caller // by connection
}

// caller is one goroutine's buffers.
type caller struct {
	request, reply []byte
	sequence       uint32
	replied        chan error
}

// Dial opens the run's connections, with TLS unless config is nil.
func Dial(ctx context.Context, address string, config *tls.Config, p plan.Plan, token uint64) (*Client, error) {
	client := &Client{plan: p}
	requestSize, replySize, _ := payloadSizes(p)
	for index := range p.Conns {
		socket, err := dial(ctx, address, config, p)
		if err == nil {
			client.conns = append(client.conns, newConn(socket, index, p, replySize))
			_, err = socket.Write(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, token), uint32(index)))
		}
		if err != nil {
			client.Close()
			return nil, err
		}
		callers := make([]caller, 1)
		if p.Test.Verb == plan.Call {
			callers = make([]caller, p.Window)
		}
		for i := range callers {
			callers[i] = caller{request: newFrame(requestSize), reply: newFrame(replySize)[headerSize:], replied: make(chan error, 1)}
		}
		client.callers = append(client.callers, callers)
	}
	return client, nil
}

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
	switch test := cl.plan.Test; {
	case test.Verb == plan.Call:
		return cl.each(ctx, func(c *conn) error { return multiplex(ctx, c, cl.callers[c.index], phase) })
	case test.Streams && test.Verb == plan.Read:
		return cl.each(ctx, func(c *conn) error { return cl.fetch(c, phase) })
	case test.Streams:
		return cl.each(ctx, func(c *conn) error { return cl.stream(c, phase) })
	}
	if err := cl.exchange(ctx, phase); err != nil {
		return err
	}
	return cl.each(ctx, fence)
}

func fence(c *conn) error {
	if err := c.writeFence(); err != nil {
		return err
	}
	return c.readReply(nil, fenceCaller, 0)
}

// exchange times one round trip at a time, on each connection in turn.
func (cl *Client) exchange(ctx context.Context, phase *meter.Phase) error {
	defer context.AfterFunc(ctx, cl.Close)()
	for turn := 0; phase.Claim(); turn++ {
		c := cl.conns[turn%len(cl.conns)]
		me := &cl.callers[c.index][0]
		me.sequence++
		start := phase.Now()
		if _, err := c.Write(c.stamp(me.request, 0, me.sequence)); err != nil {
			return err
		}
		if err := c.readReply(me.reply, 0, me.sequence); err != nil {
			return err
		}
		latency := phase.Now() - start
		if cl.plan.Test.PingPongs() {
			latency /= 2
		}
		phase.Record(latency)
	}
	return nil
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
	// Unread requests must fit the socket's buffers, or both sides could block in a write.
	const maxRequestBytes = 8 << 10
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
