package msg_test

import (
	"testing"

	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

func TestRedirectedReceivesTakeHeldMessagesInOrderAndKeepTheirName(t *testing.T) {
	const alias = op.Peer(1)
	tx, rx := pair(t)
	for id, role := range []xfer.Role{xfer.Recv, xfer.MultiRecv, xfer.Recv} {
		o := rx.Op(role, uint64(id), make([]byte, 2*small))
		if o.Peer = alias; role == xfer.MultiRecv {
			o.Buf, o.MinFree = o.Bufs.Bufs()[0], 1
		}
		rx.Queue.Post(o)
	}
	for range 3 {
		tx.send(untagged, pattern(0, small))
	}
	tx.Settle()
	rx.Completions(0)
	rx.Queue.Redirect(alias, tx.Peer)
	tx.send(untagged, pattern(0, small))
	tx.Settle()
	for i, c := range rx.Completions(5) { // the fourth releases the multi-receive
		if c.ID != []uint64{0, 1, 1, 1, 2}[i] || c.Peer != alias || c.Err != nil {
			t.Errorf("completion %d is %+v", i, c)
		}
	}
}
