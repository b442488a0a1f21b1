package record

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// maxRun is the most plaintext in one transfer. It bounds an outbox, and how long one socket holds the
// lock, and lets the peer open one run while we seal the next.
const maxRun = 30 * maxPlain

var (
	errPlainClient = fmt.Errorf("%w: the client does not use TLS", op.ErrTLS)
	errPlainServer = fmt.Errorf("%w: the server does not use TLS", op.ErrTLS)
)

// wave is the transfers of one trip to the engine below: as many as staging memory has room for.
type wave struct {
	area    []byte
	used    int
	scratch *[maxPlain]byte

	jobs  []job
	below []engine.Transfer
	bufs  [engine.MaxBatch][1][]byte
}

// job is an owner's transfer, and what stands for it below.
type job struct {
	*engine.Transfer
	channel *Channel // nil for a plain socket
	below   int      // its index, or -1 if it needs no system call
	bytes   []byte   // in the area
}

// Run implements engine.Engine. The sends come first.
func (l *Layer) Run(transfers []engine.Transfer) []engine.Event {
	if l.idle() {
		return l.Engine.Run(transfers)
	}
	return l.runSecured(transfers)
}

// runSecured stands apart to keep its frame off the stack of a new goroutine that only replies.
func (l *Layer) runSecured(transfers []engine.Transfer) []engine.Event {
	for i := range transfers {
		t := &transfers[i]
		switch c := l.channelOf(t.Socket); {
		case c == nil:
			l.jobs, l.below = append(l.jobs, job{Transfer: t, below: len(l.below)}), append(l.below, *t)
		case t.Send:
			l.prepareSend(c, t)
		default:
			l.prepareRecv(c, t)
		}
	}
	l.exchange()
	return l.handOver()
}

// room returns n bytes of the area, after a trip below if that is full.
func (l *Layer) room(n int) []byte {
	if l.used+n > len(l.area) {
		l.exchange()
	}
	l.used += n
	return l.area[l.used-n : l.used : l.used]
}

// add has p sent or received below.
func (l *Layer) add(j job, p []byte) {
	j.below = len(l.below)
	bufs := &l.bufs[j.below]
	bufs[0] = p
	l.below = append(l.below, engine.Transfer{Socket: j.Socket, Bufs: bufs[:], Send: j.Send, Speculative: j.Speculative})
	l.jobs = append(l.jobs, j)
}

func (l *Layer) exchange() {
	l.screen(l.Engine.Run(l.below))
	for i := range l.jobs {
		switch j := &l.jobs[i]; {
		case j.channel == nil:
			*j.Transfer = l.below[j.below]
		case j.Send:
			l.settleSend(j, &l.below[j.below])
		case j.below < 0:
			inbox := &j.channel.inbox
			rest := l.open(j, inbox.bytes)
			inbox.drop(l.pool, len(inbox.bytes)-len(rest))
		default:
			l.settleRecv(j, &l.below[j.below])
		}
	}
	clear(l.jobs)
	clear(l.below)
	l.jobs, l.below, l.used = l.jobs[:0], l.below[:0], 0
}

// runOf returns how much of bufs one transfer attempts.
func runOf(bufs [][]byte) (n int) {
	for _, p := range bufs {
		n += min(len(p), maxRun-n)
	}
	return n
}

// prefault prepares for a copy of the first n bytes, where those are the program's.
func (l *Layer) prefault(bufs [][]byte, n int, forWriting bool) {
	for _, p := range bufs {
		p = p[:min(len(p), n)]
		if n -= len(p); !mem.Within(p, l.plainOut) && !mem.Within(p, l.plainIn) {
			mem.PrepareCopy(p, forWriting)
		}
	}
}

func (l *Layer) prepareSend(c *Channel, t *engine.Transfer) {
	if t.Err = c.sendErr; t.Err != nil || !c.canSeal() {
		return
	}
	n := runOf(t.Bufs)
	l.prefault(t.Bufs, n, false)
	j := job{Transfer: t, channel: c}
	if j.bytes, t.N, t.Err = c.session.seal(l.room(sealedSize(n)), t.Bufs, n, l.scratch); t.Err == nil {
		l.add(j, j.bytes)
	}
}

func (l *Layer) settleSend(j *job, below *engine.Transfer) {
	c := j.channel
	if below.Err != nil {
		j.N, j.Err, c.sendErr = 0, below.Err, below.Err
		return
	}
	c.runPlain, c.runWritten = j.N, below.N
	if j.Full = below.N == len(j.bytes); !j.Full {
		c.outbox.set(l.pool, j.bytes[below.N:])
		l.Engine.Arm(c.socket, engine.Writable)
	}
}

// prepareRecv reads enough for the record that the buffers end in.
func (l *Layer) prepareRecv(c *Channel, t *engine.Transfer) {
	j := job{Transfer: t, channel: c, below: -1}
	switch {
	case c.canOpen():
		l.jobs = append(l.jobs, j)
	case c.stage == established:
		j.bytes = l.room(sealedSize(runOf(t.Bufs)) + maxRecord)
		l.add(j, j.bytes[len(c.inbox.bytes):])
	case c.stage != stepping:
		j.bytes = l.room(maxRecord)
		l.add(j, j.bytes[len(c.inbox.bytes):])
	}
}

func (l *Layer) settleRecv(j *job, below *engine.Transfer) {
	c := j.channel
	if below.N == 0 {
		j.Err = c.explain(below.Err)
		return
	}
	in := j.bytes[:copy(j.bytes, c.inbox.bytes)+below.N]
	if c.stage != established {
		l.hear(c, in)
		j.Err = c.recvErr
		return
	}
	c.inbox.set(l.pool, l.open(j, in))
	j.Full = j.Full || below.Full || j.N == 0 // bytes have moved, so more might
}

// explain turns the socket's end into the stream's. Anybody on the path can send a FIN or a reset.
func (c *Channel) explain(err error) error {
	switch closed := errors.Is(err, io.EOF); {
	case !closed && !errors.Is(err, op.ErrReset):
		return err
	case c.stage == listening && !c.heard:
		return life.ErrNoHello
	case c.stage != established:
		return err
	case closed:
		return life.ErrCut
	}
	return fmt.Errorf("%w (%w)", life.ErrCut, syscall.ECONNRESET)
}

// hear takes the input of a handshake.
func (l *Layer) hear(c *Channel, in []byte) {
	switch {
	case c.heard || wire.IsTLS(in[0]):
		if c.inbox.set(l.pool, in); firstRecord(in) > 0 {
			l.step(c)
		}
	case c.stage == silent:
		c.stage, c.recvErr = failed, errPlainClient
		c.outbox.set(l.pool, []byte(wire.NeedsTLS))
	default:
		c.stage, c.recvErr = failed, errPlainServer
	}
	c.heard = true
}

// open completes a receive from some ciphertext, and returns the rest of that. An error waits
// for the next receive if this one has bytes.
func (l *Layer) open(j *job, in []byte) (rest []byte) {
	c := j.channel
	if c.recvErr != nil {
		j.Err = c.recvErr
		return nil
	}
	l.prefault(j.Bufs, len(in), true)
	var reply []byte
	var err error
	if j.N, rest, reply, err = c.session.open(j.Bufs, in); len(reply) > 0 && !c.notified && !c.closing {
		c.outbox.add(l.pool, reply)
		l.Engine.Arm(c.socket, engine.Writable)
	}
	if len(c.outbox.bytes) > maxOutbox {
		err = errUnheard
	}
	if err != nil && !errors.Is(err, syscall.EFAULT) {
		c.recvErr = err
	}
	if j.N == 0 {
		j.Err = err
	}
	j.Full = j.below < 0 || err != nil || c.session.canOpen(rest)
	return rest
}
