package conn

import (
	"errors"
	"io"

	"github.com/ringfab/ringfab/internal/stream"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// A connection ends with either of its lanes. But when a peer closes, their ends come in any order,
// and what it has sent on the other must still be received. So that one winds down first.

// bulkLane is a connection's second lane, as its stream sees it.
type bulkLane struct {
	*xfer.Lane
	conn   *Conn
	stream *stream.Stream

	firstEnd *stream.End // how the first lane has ended, while it waits for this one
}

// addBulk takes a connection on which the peer may send from now on.
func (c *Conn) addBulk(taken stream.Detached) (err error) {
	b := &bulkLane{conn: c}
	if b.stream, err = c.setup.Mux.Adopt(taken, c.setup.Tuning, b); err != nil {
		return err
	}
	b.Lane, c.joins.bulk = c.Link.AddBulk(b.stream, c.setup.Memory), b
	b.stream.Start(b, &b.Sink, c.Link.Swap)
	return nil
}

// bulk returns nil unless the connection has such a lane that has not ended.
func (c *Conn) bulk() *bulkLane {
	if c.joins == nil || c.joins.bulk == nil || c.joins.bulk.Lane.Ended {
		return nil
	}
	return c.joins.bulk
}

func (b *bulkLane) Connected()              {}
func (b *bulkLane) Handshake(*wire.Control) {}
func (b *bulkLane) CarriesBulk()            { b.conn.carriesBulk() }

func (b *bulkLane) matters() bool { return b.conn.Link.UsesBulk() || b.Used() }

// HangUp may come while the lane waits at an Interlock, for bytes that never come.
func (b *bulkLane) HangUp(unread int) {
	if b.Lane.HangUp(unread); b.matters() {
		b.conn.stream.WindDown(xfer.ErrLaneEnded)
	}
}

// firstHungUp is the same for the first lane.
func (c *Conn) firstHungUp(unread int) {
	c.Link.Lane.HangUp(unread)
	if b := c.bulk(); b != nil {
		b.stream.WindDown(xfer.ErrLaneEnded)
	}
}

func (b *bulkLane) Probe() {
	if b.conn.Link.UsesBulk() {
		probe(b.Lane, b.stream)
	}
}

func (b *bulkLane) Ended(end stream.End) {
	c := b.conn
	b.Lane.Ended = true
	switch {
	case b.firstEnd != nil && end.Aborted:
		c.end(end)
	case b.firstEnd != nil:
		c.end(*b.firstEnd)
	case c.Link.State() == xfer.Ended || c.joins.ending:
	case !b.matters() && !errors.Is(end.Cause, op.ErrTLS):
		// The peer has given it up, or else its Joined will end the connection.
	case mayBeClose(end):
		c.stream.WindDown(xfer.ErrLaneEnded)
	default:
		c.stream.Abort(end.Cause)
	}
}

// mayBeClose reports whether a stream's end may come from the peer closing all of its sockets.
func mayBeClose(end stream.End) bool {
	return !end.Aborted && (errors.Is(end.Cause, io.EOF) || errors.Is(end.Cause, op.ErrReset))
}

// awaitBulk follows the end of the first lane, and reports whether the connection's must wait.
func (c *Conn) awaitBulk(end stream.End) bool {
	b := c.bulk()
	if b == nil || !mayBeClose(end) || c.Machine.Parted() {
		return false
	}
	c.Link.Lane.Ended, b.firstEnd = true, &end
	b.stream.WindDown(xfer.ErrLaneEnded)
	return true
}
