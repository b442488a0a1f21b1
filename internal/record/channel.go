package record

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/op"
)

// maxOutbox leaves room for replies beside the most that is sealed at once.
const maxOutbox = 2 * maxRun

var errUnheard = fmt.Errorf("%w: the peer keeps asking for new keys, and does not read", op.ErrTLS)

// stage is how far a channel has got with its handshake.
type stage uint8

const (
	silent      stage = iota // a server waits for the first record
	stepping                 // the session belongs to the handshake's goroutine
	listening                // the handshake waits for a record
	established              // only now do the owner's bytes move
	failed
)

// Channel is a session on a socket, with the ciphertext that is between the two.
type Channel struct {
	session *Session
	socket  *engine.Socket // nil while it belongs to no layer
	stage   stage
	heard   bool // the peer has sent a byte

	inbox, outbox buffer // read but not opened; sealed but not written
	// The outbox begins with what is left of a run, unless all of that is written.
	runPlain, runWritten int

	recvErr, sendErr error
	notified         bool // its close_notify is sealed
	closing          bool // FIN follows the outbox
}

// canOpen reports whether a receive would get anywhere without the socket.
func (c *Channel) canOpen() bool {
	return c.recvErr != nil || (c.stage == established && c.session.canOpen(c.inbox.bytes))
}

// canSeal reports whether a send would get anywhere.
func (c *Channel) canSeal() bool { return c.stage == established && len(c.outbox.bytes) == 0 }

// unwritten counts the plaintext in the records that are not wholly written.
func (c *Channel) unwritten() int {
	if c.runWritten >= sealedSize(c.runPlain) {
		return 0
	}
	return c.runPlain - c.runWritten/fullRecord*maxPlain
}

// buffer is bytes in pooled memory, of which it has none while it is empty.
type buffer struct{ bytes, pooled []byte }

// set copies p, which may be part of b.
func (b *buffer) set(pool *mem.Pool, p []byte) {
	var pooled []byte
	if len(p) > 0 {
		pooled = pool.Clone(p)
	}
	if b.pooled != nil {
		pool.Put(b.pooled)
	}
	b.bytes, b.pooled = pooled, pooled
}

func (b *buffer) add(pool *mem.Pool, p []byte) {
	if len(b.bytes) == 0 {
		b.set(pool, p)
	} else {
		b.bytes = append(b.bytes, p...)
	}
}

func (b *buffer) drop(pool *mem.Pool, n int) {
	if b.bytes = b.bytes[n:]; len(b.bytes) == 0 {
		b.set(pool, nil)
	}
}
