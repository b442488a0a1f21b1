package msg_test

import (
	"bytes"
	"fmt"
	"reflect"
	"testing"

	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/op"
)

// arrival is one message, and the receive that takes it.
type arrival struct {
	tag        uint64
	size, room int
	post       string
}

// run checks the completions, and returns the credit that is left spent.
func (a arrival) run(t *testing.T, piece int) int {
	tx, rx := pair(t)
	tx.Piece, rx.Piece = piece, piece
	payload, buf, tagged := pattern(1, a.size), make([]byte, a.room), a.tag != untagged
	o := tx.Op(xfer.Send, 3, payload)
	o.Tag, o.Tagged, o.Data, o.HasData, o.WantsAck = a.tag, tagged, 99, true, true
	tx.Link.Post(o)
	switch a.post {
	case "after":
		tx.Settle()
	case "during":
		tx.Carry(40)
	}
	if a.post != "fast" {
		o = rx.Op(xfer.Recv, 4, buf[:a.room/2], buf[a.room/2:])
		o.Tag, o.Tagged = a.tag, tagged
		rx.Queue.Post(o)
	} else if !rx.Queue.PostFast(buf, 4, a.tag, tagged, op.AnyPeer, &rx.Stats) {
		t.Fatal("an empty queue refused a fast receive")
	}
	tx.Settle()

	n := min(a.size, a.room)
	want := op.Completion{Kind: op.Recv, ID: 4, Len: n, Excess: a.size - n, Tag: a.tag, Data: 99, HasData: true, Peer: tx.Peer}
	if n < a.size {
		want.Err = op.ErrTruncated
	}
	if got := rx.Completions(1)[0]; !reflect.DeepEqual(got, want) || !bytes.Equal(buf[:n], payload[:n]) {
		t.Errorf("in pieces of %d: got %+v, want %+v and the payload", piece, got, want)
	}
	if sent := tx.Completions(1)[0]; sent.Err != nil || sent.ID != 3 || sent.Len != a.size {
		t.Errorf("in pieces of %d: the send gave %+v", piece, sent)
	}
	if rx.wantHeld(0, 0); rx.Pool.Taken != rx.Pool.Returned {
		t.Errorf("in pieces of %d: a record has leaked", piece)
	}
	return tx.spent()
}

func TestWholeAndInPiecesAreAlike(t *testing.T) {
	for _, tag := range []uint64{untagged, 7} {
		for _, size := range []int{0, 1, 100, 5000, large} {
			for _, room := range []int{size / 2, size, size + 10} {
				for _, post := range []string{"before", "fast", "during", "after"} {
					a := arrival{tag, size, room, post}
					t.Run(fmt.Sprintf("%+v", a), func(t *testing.T) {
						whole := a.run(t, 0)
						for _, piece := range []int{1, 37} {
							if spent := a.run(t, piece); spent != whole {
								t.Errorf("%d bytes of credit are spent in pieces of %d, but %d whole", spent, piece, whole)
							}
						}
					})
				}
			}
		}
	}
}
