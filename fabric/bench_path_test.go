package fabric_test

import (
	"context"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

const pathBatch = 64

// BenchmarkPath measures one operation at both of its ends. A single goroutine
// drives the two domains in turn, which leaves the scheduler out of the figure.
func BenchmarkPath(b *testing.B) {
	for _, path := range []struct {
		name  string
		size  int
		batch func(p *pathPair, n int)
	}{
		{"send-64B", 64, (*pathPair).untagged},
		{"send-64B-tagged", 64, func(p *pathPair, n int) { p.described(n, 1, true) }},
		{"send-64B-two-buffers", 64, func(p *pathPair, n int) { p.described(n, 2, false) }},
		{"send-64B-two-buffers-tagged", 64, func(p *pathPair, n int) { p.described(n, 2, true) }},
		{"send-64B-held", 64, func(p *pathPair, n int) { p.held(n, false) }},
		{"send-64B-held-tagged", 64, func(p *pathPair, n int) { p.held(n, true) }},
		{"send-64B-blocking", 64, (*pathPair).blocking},
		{"send-64KiB", 64 << 10, (*pathPair).untagged},
		{"write-4KiB", 4 << 10, (*pathPair).writes},
		{"read-4KiB", 4 << 10, (*pathPair).reads},
	} {
		b.Run(path.name, func(b *testing.B) {
			p := newPathPair(b, path.size)
			for range 16 { // fills the pools, and opens TCP's window
				path.batch(p, pathBatch)
			}
			b.SetBytes(int64(path.size))
			b.ReportAllocs()
			b.ResetTimer()
			for left := b.N; left > 0; left -= pathBatch {
				path.batch(p, min(left, pathBatch))
			}
			b.StopTimer()
		})
	}
}

// pathPair is a connection, with a buffer at each end for each operation of a batch.
type pathPair struct {
	b              *testing.B
	ctx            context.Context
	client, server *end
	near, far      [pathBatch][]byte
	remotes        [pathBatch]mr.Remote // of far
	done           [pathBatch]op.Completion
}

func newPathPair(b *testing.B, size int) *pathPair {
	p := &pathPair{b: b, ctx: bounded(b)}
	p.client, p.server = newPair(b, fabric.Config{ManualProgress: true})
	for i := range pathBatch {
		p.near[i], p.far[i] = pattern(size, 1), pattern(size, 2)
		p.remotes[i] = must(p.server.domain.Register(p.far[i], anyAccess)).Remote()
	}
	return p
}

// check does without Helper, which costs more than a post.
func (p *pathPair) check(err error) {
	if err != nil {
		p.b.Fatal(err)
	}
}

func (p *pathPair) poll(e *end) int {
	n, err := e.cq.Poll(p.done[:])
	p.check(err)
	for i := range n {
		p.check(p.done[i].Err)
	}
	return n
}

// spin repeats turn until it reports the end. It seldom looks at the clock.
func (p *pathPair) spin(turn func() bool) {
	for turns := 1; !turn(); turns++ {
		if turns%1024 == 0 {
			p.check(p.ctx.Err())
		}
	}
}

// complete drives both ends until each has had so many completions.
func (p *pathPair) complete(client, server int) {
	p.spin(func() bool {
		client -= p.poll(p.client)
		server -= p.poll(p.server)
		return client == 0 && server == 0
	})
}

func (p *pathPair) untagged(n int) {
	for i := range n {
		p.check(p.server.PostRecv(p.far[i], uint64(i)))
		p.check(p.client.PostSend(p.near[i], uint64(i)))
	}
	p.complete(n, n)
}

// described posts in the general form, with one buffer or two.
func (p *pathPair) described(n, segments int, tagged bool) {
	p.postRecvs(n, segments, tagged)
	p.postSends(n, segments, tagged)
	p.complete(n, n)
}

// held posts the receives once the messages are there. Stats, which tells, allocates a little.
func (p *pathPair) held(n int, tagged bool) {
	p.postSends(n, 1, tagged)
	sends := n
	p.spin(func() bool {
		sends -= p.poll(p.client)
		p.server.domain.Progress()
		return p.server.Stats().HeldMessages == n
	})
	p.postRecvs(n, 1, tagged)
	p.complete(sends, n)
}

func (p *pathPair) postRecvs(n, segments int, tagged bool) {
	for i, buf := range p.far[:n] {
		cut := len(buf) / segments
		bufs := [2][]byte{buf[:cut], buf[cut:]}
		p.check(p.server.PostRecvMsg(msg.Recv{Bufs: bufs[:segments], ID: uint64(i), Tagged: tagged, Tag: pathTag(i, tagged)}))
	}
}

func (p *pathPair) postSends(n, segments int, tagged bool) {
	for i, buf := range p.near[:n] {
		cut := len(buf) / segments
		bufs := [2][]byte{buf[:cut], buf[cut:]}
		p.check(p.client.PostSendMsg(msg.Send{Bufs: bufs[:segments], ID: uint64(i), Tagged: tagged, Tag: pathTag(i, tagged)}))
	}
}

func pathTag(i int, tagged bool) uint64 {
	if tagged {
		return uint64(i)
	}
	return 0
}

func (p *pathPair) blocking(n int) {
	for i := range n {
		p.check(p.client.Send(p.ctx, p.near[i]))
		p.client.domain.Progress() // the send may have gathered
		_, err := p.server.RecvMsg(p.ctx, msg.Recv{Bufs: p.far[i : i+1]})
		p.check(err)
	}
}

func (p *pathPair) writes(n int) {
	for i := range n {
		p.check(p.client.PostWrite(p.near[i], p.remotes[i], uint64(i)))
	}
	p.complete(n, 0)
}

func (p *pathPair) reads(n int) {
	for i := range n {
		p.check(p.client.PostRead(p.near[i], p.remotes[i], uint64(i)))
	}
	p.complete(n, 0)
}
