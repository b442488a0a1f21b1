package endpoint

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// Observer hears when a connected endpoint has become Open, and Failed or Ended.
type Observer interface {
	Established()
	Ended()
}

// Connected is an endpoint with one connection.
type Connected struct {
	Base
	Conn     *conn.Conn
	tx       TxQueue
	observer Observer
}

// Init prepares Conn for a Dial or an Accept.
func (e *Connected) Init(config Config, observer Observer) {
	e.init(config, Connecting, e)
	e.tx, e.observer = e.newTxQueue(life.NewPeer(0)), observer
	e.tx.link = e.newLink(e.tx.Peer)
	e.Conn = conn.New(&e.Setup, e.tx.link, e)
	if e.SharesRx() {
		e.only = e.tx.Peer
	}
}

// Peer names the other end.
func (e *Connected) Peer() op.Peer { return e.tx.Peer }

// Outcome returns what a shutdown must report, once the endpoint has ended.
func (e *Connected) Outcome() error {
	if life.Orderly(e.cause) {
		return e.tx.link.Loss()
	}
	return e.cause
}

// Drain asks the peer to send no more, once the endpoint is no longer Connecting.
func (e *Connected) Drain() error {
	if e.state == Open && !e.Conn.Machine.Drain() {
		return fmt.Errorf("%w: this peer cannot be told to drain", op.ErrUnsupported)
	}
	return nil
}

// IsDrained reports whether no more messages will come.
func (e *Connected) IsDrained() bool { return e.recvErr != nil }

// Outlook describes the way to the peer.
func (e *Connected) Outlook() Outlook {
	outlook := Outlook{Pending: e.tx.Quota.Pending, Oldest: e.sends.Oldest()}
	if e.state == Open || e.state == ShuttingDown {
		outlook.Conn = e.Conn
	}
	return outlook
}

// Close aborts the connection. What it has left in a shared queue may now be evicted.
func (e *Connected) Close() {
	if e.state != Closed {
		e.Conn.Abort(ErrClosed)
		e.close(ErrClosed)
		e.Queue.Depart(e.tx.Peer)
	}
}

func (e *Connected) txQueue(op.Peer) *TxQueue     { return &e.tx }
func (e *Connected) hold(tx *TxQueue, o *xfer.Op) { tx.link.Post(o) }
func (*Connected) aim(*xfer.Op)                   {}
func (*Connected) hears(op.Peer) bool             { return false }

func (e *Connected) checkSource(o *xfer.Op) (gone, err error) {
	if o.Peer != op.AnyPeer && o.Peer != e.tx.Peer {
		return nil, op.ErrUnknownPeer
	}
	o.Peer = e.only
	return nil, nil
}

// Established implements conn.Owner.
func (e *Connected) Established(c *conn.Conn) {
	e.become(Open, nil)
	e.noteConnected(c)
	e.observer.Established()
}

// Drained implements conn.Owner.
func (e *Connected) Drained(*conn.Conn) { e.endRecvs() }

// ShuttingDown implements conn.Owner.
func (e *Connected) ShuttingDown(*conn.Conn) {
	if e.state == Open {
		e.become(ShuttingDown, op.ErrShutdown)
	} else {
		e.become(Abandoning, op.ErrShutdown)
	}
}

// Ended implements conn.Owner.
func (e *Connected) Ended(c *conn.Conn, cause error) {
	if c.Link.State() == xfer.Connecting {
		c.Link.Fail(cause)
	}
	if e.state == Open || e.state == ShuttingDown {
		e.become(Ended, cause)
		e.noteEnded(c, cause)
	} else {
		e.become(Failed, cause)
		e.NoteFailed(c.Remote, cause)
	}
	e.Rx.failFrom(e.tx.Peer, cause)
	e.failRecvs(cause)
	e.observer.Ended()
}
