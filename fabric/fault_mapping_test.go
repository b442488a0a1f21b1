package fabric_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

const copyLimit = 8 << 10

// faultSizes take each way through the library: copied, staged, direct, and by rendezvous.
var faultSizes = []int{64, copyLimit, 12 << 10, 100 << 10, 1 << 20, 3 << 20}

// shrunkMapping returns n bytes of a file's mapping. The file has since lost the
// pages that lie wholly beyond the first good bytes.
func shrunkMapping(t *testing.T, n, good int) []byte {
	fd := must(unix.MemfdCreate("shrunk", unix.MFD_CLOEXEC))
	defer unix.Close(fd)
	check(t, unix.Ftruncate(fd, int64(n)))
	mapping := must(unix.Mmap(fd, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	t.Cleanup(func() { check(t, unix.Munmap(mapping)) })
	check(t, unix.Ftruncate(fd, int64(good)))
	return mapping
}

// eachBadBuffer runs a test with buffers that fault from their start, and from their middle.
func eachBadBuffer(t *testing.T, test func(t *testing.T, client, server *end, bad []byte)) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newEnd(t, config), newEnd(t, config)
		for _, tlsConfig := range []*tls.Config{nil, authority.Config("node")} {
			client.config.Conn.TLS, server.config.Conn.TLS = tlsConfig, tlsConfig
			for _, size := range faultSizes {
				for _, good := range []int{0, size / 2} {
					if good > 0 && size < 2*syscall.Getpagesize() {
						continue
					}
					t.Run(fmt.Sprint(good, " of ", size, ", TLS ", tlsConfig != nil), func(t *testing.T) {
						bad := shrunkMapping(t, size, good)
						connectEnds(t, client, server)
						defer server.Close()
						defer client.Close()
						test(t, client, server, bad)
					})
				}
			}
		}
	})
}

func TestAccessToAFaultingRegionFailsAlone(t *testing.T) {
	eachBadBuffer(t, func(t *testing.T, client, server *end, bad []byte) {
		sent, got := pattern(len(bad), 1), make([]byte, len(bad))
		faulting, sound := must(server.Register(bad, anyAccess)), must(server.Register(sent, anyAccess))
		defer faulting.Close()
		// The responses on either side of the bad one share its system call.
		for id, region := range []*fabric.Region{sound, faulting, sound, faulting, sound} {
			buf := got
			if region == faulting {
				buf = make([]byte, len(bad))
			}
			check(t, client.PostRead(buf, region.Remote(), uint64(id)))
		}
		for id := range uint64(5) {
			if id%2 == 1 {
				wantErr(t, nextCompletion(t, client.cq).Err, op.ErrDenied)
			} else {
				expect(t, client.cq, op.Read, id)
			}
		}
		if !bytes.Equal(got, sent) {
			t.Error("a read beside the faulting one came back changed")
		}
		wantErr(t, client.Write(bounded(t), sent, faulting.Remote()), op.ErrDenied)
		mustCarry(t, client.Endpoint, server.Endpoint)
	})
}

func TestReceivingIntoAFaultingBufferFailsAlone(t *testing.T) {
	eachBadBuffer(t, func(t *testing.T, client, server *end, bad []byte) {
		ctx, sent := bounded(t), pattern(len(bad), 1)
		wantErr(t, client.Read(ctx, bad, must(server.Register(sent, anyAccess)).Remote()), op.ErrInvalid, syscall.EFAULT)

		check(t, server.PostRecv(bad, 1))
		check(t, client.Send(ctx, sent))
		if c := nextCompletion(t, server.cq); c.Len != 0 || c.Excess != len(sent) {
			t.Errorf("%d bytes placed and %d lost, of %d", c.Len, c.Excess, len(sent))
		} else {
			wantErr(t, c.Err, op.ErrInvalid, syscall.EFAULT, op.ErrTruncated)
		}

		delivered := background(func() error { return client.Send(ctx, sent) })
		eventually(t, "the message is held", func() bool { return server.Stats().HeldMessages == 1 })
		_, err := server.Recv(ctx, bad)
		wantErr(t, err, syscall.EFAULT, op.ErrTruncated)
		check(t, delivered())
		mustCarry(t, client.Endpoint, server.Endpoint)
	})
}

func TestSendingFromAFaultingBufferDeliversNothing(t *testing.T) {
	for name, send := range map[string]func(e *end, bad []byte, to mr.Remote) error{
		"Send": func(e *end, bad []byte, _ mr.Remote) error { return e.Send(bounded(t), bad) },
		"PostSend": func(e *end, bad []byte, _ mr.Remote) error {
			return errors.Join(e.PostSend(bad, 1), nextCompletion(t, e.cq).Err)
		},
		"Write": func(e *end, bad []byte, to mr.Remote) error {
			return e.WriteMsg(bounded(t), rma.Write{Bufs: [][]byte{bad}, Remotes: []mr.Remote{to}, Level: op.Local})
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachBadBuffer(t, func(t *testing.T, client, server *end, bad []byte) {
				remote := must(server.Register(make([]byte, len(bad)), anyAccess)).Remote()
				received := background(func() error { _, err := server.Recv(bounded(t), make([]byte, len(bad))); return err })
				err := send(client, bad, remote)
				if len(bad) > copyLimit { // its frame was under way, so the connection had to end
					wantErr(t, err, syscall.EFAULT, op.ErrOutcomeUnknown)
					wantErr(t, received(), op.ErrReset)
					if cause := context.Cause(client.Context()); !errors.Is(cause, op.ErrReset) || errors.Is(cause, op.ErrInvalid) {
						t.Errorf("other operations are told %v", cause)
					}
				} else {
					wantErr(t, err, op.ErrInvalid, syscall.EFAULT, op.ErrNotSent)
					check(t, client.Shutdown(bounded(t)))
					wantErr(t, received(), op.ErrShutdown)
				}
				if s := server.Stats(); s.Recvs+s.RemoteWrites > 0 {
					t.Errorf("the peer took %d messages and %d writes", s.Recvs, s.RemoteWrites)
				}
			})
		})
	}
}

func TestFaultingSendsGiveTheirCreditBack(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config, func(c *fabric.EndpointConfig) { c.Backlog = leastBacklog })
		ctx, bad := bounded(t), shrunkMapping(t, copyLimit, 0)
		received := background(func() error { _, err := server.Recv(ctx, nil); return err })
		for range 10 {
			wantErr(t, client.Send(ctx, bad[:4<<10]), syscall.EFAULT)
			wantErr(t, client.Send(ctx, bad), syscall.EFAULT) // with this backlog it is announced, and then withdrawn
		}
		check(t, client.Send(ctx, nil))
		check(t, received())
	})
}

func TestFaultWhileABufferIsCopiedForLater(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		p := connectRaw(t, e, rawExtended)
		stallWrite(t, e, p, shrunkMapping(t, stallSize, stallSize-64<<10))
		check(t, e.PostSendMsg(msg.Send{Bufs: [][]byte{shrunkMapping(t, 64, 0)}, Inject: true}))
		wantErr(t, nextCompletion(t, e.cq).Err, syscall.EFAULT, op.ErrNotSent)
		e.Cancel(1) // it copies the rest of the frame
		wantErr(t, nextCompletion(t, e.cq).Err, op.ErrCanceled, op.ErrOutcomeUnknown)

		p = connectRaw(t, e, rawExtended)
		check(t, e.PostRecv(shrunkMapping(t, 64<<10, 0), 3))
		p.send(wire.Header{Op: wire.Msg, Payload: 64 << 10}, make([]byte, 100))
		p.awaitTaken(e.domain)
		e.Cancel(3) // it cannot keep what never landed
		wantErr(t, nextCompletion(t, e.cq).Err, op.ErrCanceled, op.ErrTruncated)
	})
}
