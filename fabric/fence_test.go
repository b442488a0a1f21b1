package fabric_test

import (
	"testing"

	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// Without the fence the write lands while most of the read's response has yet to leave.
func TestAReadDoesNotSeeAFencedWrite(t *testing.T) {
	eachDialect(t, func(t *testing.T, client, server *end) {
		const size = 8 << 20
		got, remote := make([]byte, size), must(server.Register(make([]byte, size), anyAccess)).Remote()
		check(t, client.PostRead(got, remote, 1))
		check(t, client.PostWriteMsg(rma.Write{Bufs: [][]byte{{1}}, Remotes: []mr.Remote{slice(remote, size-1, 1)}, ID: 2, Fence: true}))
		check(t, client.PostWriteMsg(rma.Write{Bufs: [][]byte{{1}}, Remotes: []mr.Remote{slice(remote, size-2, 1)}, ID: 3, Unordered: true}))
		check(t, client.PostSend(nil, 4))
		expect(t, client.cq, op.Read, 1)
		expectAll(t, client.cq, 3)
		wantSame(t, got[size-2:], []byte{0, 0})

		check(t, client.PostRead(got, remote, 5))
		check(t, client.SendMsg(bounded(t), msg.Send{Bufs: [][]byte{nil}, Fence: true}))
		wantSame(t, got[size-2:], []byte{1, 1})
	})
}
