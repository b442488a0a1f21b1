//go:build linux

package interop

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// ourFile returns a range of a new, empty file.
func ourFile(t *testing.T, size int) mr.FileRange {
	f := must(os.Create(filepath.Join(t.TempDir(), "file")))(t)
	t.Cleanup(func() { check(t, f.Close()) })
	return mr.FileRange{File: f, Len: int64(size)}
}

func theirAccessToAFile(t *testing.T, l *link) {
	for _, c := range []struct {
		size   int
		option string
	}{{100, ""}, {100, "delivery"}, {100, "commit"}, {large, "commit"}} {
		payload, file, back := pattern(c.size), ourFile(t, c.size), l.peer.empty(c.size)
		remote := must(l.domain.RegisterFile(file, readWrite, mr.Options{}))(t).Remote()
		l.peer.do("write", id(1), l.us, l.peer.holding(payload), remote, c.option)
		l.peer.want("write", 1)
		l.peer.do("read", id(2), l.us, back, part(t, remote, 0, 7), part(t, remote, 7, c.size))
		l.peer.want("read", 2)
		sameBytes(t, back.bytes, payload)
		sameBytes(t, must(os.ReadFile(file.File.Name()))(t), payload)
	}
}

func ourAccessWithAFile(t *testing.T, l *link) {
	payload, file := pattern(large), ourFile(t, large)
	source, target := l.peer.register(l.peer.holding(payload), "readable"), l.peer.empty(large)
	check(t, l.PostReadMsg(rma.Read{File: file, Remotes: []mr.Remote{source}, ID: 1}))
	l.want(op.Read, 1)
	check(t, l.PostWriteMsg(rma.Write{File: file, Remotes: []mr.Remote{l.peer.register(target, "writable")}, ID: 2, HasData: true, Data: someData}))
	l.want(op.Write, 2)
	same(t, "the CQ data", l.peer.want("remote-write", 0).data, someData)
	sameBytes(t, target.bytes, payload)
}
