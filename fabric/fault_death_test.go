package fabric_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// A stalledPhase brings an operation with id 1, on buf, to a point at which only
// the peer can move it on.
type stalledPhase struct {
	name    string
	size    int
	outcome error // how far an outgoing operation has got
	reach   func(t *testing.T, e *end, p *rawPeer, buf []byte)
}

func postDelivered(e *end, buf []byte, id uint64) error {
	return e.PostSendMsg(msg.Send{Bufs: [][]byte{buf}, ID: id, Level: op.Delivered})
}

func stallSend(t *testing.T, e *end, p *rawPeer, buf []byte) {
	check(t, postDelivered(e, buf, 1))
	p.expect(wire.Msg)
}

func stallAnnounce(t *testing.T, e *end, p *rawPeer, buf []byte) {
	check(t, postDelivered(e, buf, 1))
	p.expect(wire.Announce)
}

func stallWrite(t *testing.T, e *end, p *rawPeer, buf []byte) {
	check(t, e.PostWrite(buf, rawRemote, 1))
	p.expect(wire.Write)
}

func stallRead(t *testing.T, e *end, p *rawPeer, buf []byte) {
	check(t, e.PostRead(buf, rawRemote, 1))
	p.expect(wire.ReadRequest)
}

func stallHalfResponse(t *testing.T, e *end, p *rawPeer, buf []byte) {
	stallRead(t, e, p, buf)
	p.send(wire.Header{Op: wire.ReadResponse, Payload: len(buf)}, pattern(len(buf)/2, 1))
	p.awaitTaken(e.domain)
}

func stallHalfMessage(t *testing.T, e *end, p *rawPeer, buf []byte) {
	check(t, e.PostRecv(buf, 1))
	p.send(wire.Header{Op: wire.Msg, Payload: len(buf)}, pattern(len(buf)/2, 1))
	p.awaitTaken(e.domain)
}

func stallCleared(t *testing.T, e *end, p *rawPeer, buf []byte) {
	check(t, e.PostRecv(buf, 1))
	p.send(wire.Header{Op: wire.Announce, Flags: wire.FlagUntagged, Code: 1, Count: uint64(len(buf))}, nil)
	p.expect(wire.Clear)
}

var stalledPhases = []stalledPhase{
	{"send awaits its ack", 64, op.ErrOutcomeUnknown, stallSend},
	{"send half sent", stallSize, op.ErrOutcomeUnknown, stallSend},
	{"send behind a stalled response", 64, op.ErrNotSent, func(t *testing.T, e *end, p *rawPeer, buf []byte) {
		region := must(e.Register(make([]byte, stallSize), mr.RemoteRead))
		p.send(wire.Header{Op: wire.ReadRequest, IOVs: rawRanges(region.Remote(), stallSize)}, nil)
		p.expect(wire.ReadResponse)
		check(t, postDelivered(e, buf, 1))
	}},
	{"send announced", announcedSize, op.ErrNotSent, stallAnnounce},
	{"send's body half sent", announcedSize, op.ErrOutcomeUnknown, func(t *testing.T, e *end, p *rawPeer, buf []byte) {
		check(t, postDelivered(e, buf, 1))
		p.send(wire.Header{Op: wire.Clear, Code: p.expect(wire.Announce).Code}, nil)
		p.expect(wire.Body)
	}},
	{"write awaits its ack", 64, op.ErrOutcomeUnknown, stallWrite},
	{"write half sent", stallSize, op.ErrOutcomeUnknown, stallWrite},
	{"read awaits its response", 64, op.ErrOutcomeUnknown, stallRead},
	{"small response half received", 64, op.ErrOutcomeUnknown, stallHalfResponse},
	{"large response half received", 1 << 18, op.ErrOutcomeUnknown, stallHalfResponse},
	{"atomic awaits its answer", 0, op.ErrOutcomeUnknown, func(t *testing.T, e *end, p *rawPeer, _ []byte) {
		check(t, e.PostAtomic(rma.Atomic{Op: rma.Add, Remote: mr.Remote{Len: 8}, ID: 1}))
		p.expect(wire.Atomic)
	}},
	{"receive posted", 64, nil, func(t *testing.T, e *end, _ *rawPeer, buf []byte) { check(t, e.PostRecv(buf, 1)) }},
	{"header half received", 64, nil, func(t *testing.T, e *end, p *rawPeer, buf []byte) {
		check(t, e.PostRecv(buf, 1))
		p.write(rawFrame(wire.Header{Op: wire.Msg, Payload: len(buf)}, nil)[:7])
		p.awaitTaken(e.domain)
	}},
	{"small message half received", 64, nil, stallHalfMessage},
	{"large message half received", 1 << 18, nil, stallHalfMessage},
	{"unmatched message half received, then matched", 1 << 18, nil, func(t *testing.T, e *end, p *rawPeer, buf []byte) {
		p.send(wire.Header{Op: wire.Tag, Tag: 5, Payload: len(buf)}, pattern(len(buf)/2, 1))
		p.awaitTaken(e.domain)
		check(t, e.PostRecvMsg(msg.Recv{Bufs: [][]byte{buf}, ID: 1, Tag: 5, Tagged: true}))
	}},
	{"multi-receive half filled", 1 << 18, nil, func(t *testing.T, e *end, p *rawPeer, buf []byte) {
		check(t, e.PostRecvMsg(msg.Recv{Bufs: [][]byte{buf}, ID: 1, Multi: true}))
		p.send(wire.Header{Op: wire.Msg, Payload: len(buf) / 2}, pattern(len(buf)/4, 1))
		p.awaitTaken(e.domain)
	}},
	{"receive has cleared its sender", 1 << 18, nil, stallCleared},
	{"body half received", 1 << 18, nil, func(t *testing.T, e *end, p *rawPeer, buf []byte) {
		stallCleared(t, e, p, buf)
		p.send(wire.Header{Op: wire.Body, Code: 1, Payload: len(buf)}, pattern(len(buf)/2, 1))
		p.awaitTaken(e.domain)
	}},
	{"peer's write half received", 64, nil, func(t *testing.T, e *end, p *rawPeer, buf []byte) {
		check(t, e.PostRecv(buf, 1))
		region := must(e.Register(make([]byte, 1<<18), mr.RemoteWrite))
		p.send(wire.Header{Op: wire.Write, Flags: wire.FlagData, Payload: 1 << 18, IOVs: rawRanges(region.Remote(), 1<<18)}, pattern(1<<17, 1))
		p.awaitTaken(e.domain)
	}},
}

// expectCutOff reads the failure of the phase's operation, which must be the only completion.
func (phase stalledPhase) expectCutOff(t *testing.T, cq *fabric.CQ, cause error) {
	t.Helper()
	c := nextCompletion(t, cq)
	if wantErr(t, c.Err, cause); c.ID != 1 || errors.Is(c.Err, op.ErrQueueFull) {
		t.Fatalf("got %v %d with error %v, want id 1 with a final error", c.Kind, c.ID, c.Err)
	}
	if phase.outcome != nil {
		wantErr(t, c.Err, phase.outcome)
	}
	expectNone(t, cq)
}

func TestPeerDiesInEachPhaseOfATransfer(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		othersGoOn := newBystander(t, e.domain)
		for _, phase := range stalledPhases {
			for death, die := range rawDeaths {
				t.Run(phase.name+"/"+death, func(t *testing.T) {
					p := connectRaw(t, e, rawExtended)
					defer e.Close()
					phase.reach(t, e, p, make([]byte, phase.size))
					die(p)
					phase.expectCutOff(t, e.cq, op.ErrReset)
					wantPeerGone(t, expectEvent(t, e.eq, fabric.EventShutdown).Err)
					wantPeerGone(t, e.PostSend(nil, 2))
					wantPeerGone(t, e.PostRecv(nil, 2))
					if s := e.Stats(); s.SendsPending+s.RecvsPosted+s.HeldMessages+s.HeldBytes != 0 {
						t.Errorf("still held: %+v", s)
					}
					othersGoOn(t)
				})
			}
		}
	})
}

func TestPeerDiesInEachPhaseOfAShutdown(t *testing.T) {
	phases := map[string]func(t *testing.T, e *end, p *rawPeer){
		"while we drain": func(t *testing.T, e *end, p *rawPeer) {
			stallRead(t, e, p, make([]byte, 8))
			check(t, e.PostShutdown())
		},
		"after our goodbye": func(t *testing.T, e *end, p *rawPeer) {
			check(t, e.PostShutdown())
			p.expect(wire.Goodbye)
		},
		"after its goodbye, with our read unanswered": func(t *testing.T, e *end, p *rawPeer) {
			stallRead(t, e, p, make([]byte, 8))
			p.send(wire.Header{Op: wire.Goodbye}, nil)
			p.expect(wire.Farewell)
		},
		"after both goodbyes, before its farewell": func(_ *testing.T, _ *end, p *rawPeer) {
			p.send(wire.Header{Op: wire.Goodbye}, nil)
			p.expect(wire.Farewell)
			p.expect(wire.Goodbye)
		},
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for name, reach := range phases {
			for death, die := range rawDeaths {
				t.Run(name+"/"+death, func(t *testing.T) {
					e := newEnd(t, config)
					p := connectRaw(t, e, rawExtended)
					reach(t, e, p)
					die(p)
					wantPeerGone(t, e.Shutdown(bounded(t)))
				})
			}
		}
	})
}

// A stock peer's FIN is its orderly end, but must not pass for an answer.
func TestStockPeerHangsUpOnAPendingOperation(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		p := connectRaw(t, e, rawStock)
		stallRead(t, e, p, make([]byte, 8))
		p.hangUp()
		wantErr(t, nextCompletion(t, e.cq).Err, op.ErrShutdown, op.ErrOutcomeUnknown)
	})
}

func TestDeathIsNoticedWhilePausedForWantOfAReceive(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for death, die := range rawDeaths {
			t.Run(death, func(t *testing.T) {
				e := newEnd(t, config)
				e.config.Backlog = 16 << 10
				p := connectRaw(t, e, rawStock)
				p.send(wire.Header{Op: wire.Msg, Payload: 1 << 20}, pattern(1<<10, 1))
				eventually(t, "reading pauses", func() bool { return e.Stats().RecvStalls > 0 })
				die(p)
				wantPeerGone(t, expectEvent(t, e.eq, fabric.EventShutdown).Err)
			})
		}
	})
}

// serveAsVictim prints where it listens, and serves until its input ends.
func serveAsVictim(t *testing.T, config fabric.Config) {
	d := openDomain(t, config)
	ln, rdm := must(d.Listen("127.0.0.1:0", fabric.ListenConfig{})), must(d.OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
	must(d.RegisterWith(make([]byte, stallSize), anyAccess, mr.Options{Key: rawRemote.Key, UseKey: true}))
	fmt.Println("listening", ln.Addr(), rdm.Addr())
	must(ln.Accept(bounded(t), fabric.EndpointConfig{}))
	must(io.Copy(io.Discard, os.Stdin))
}

func startVictim(t *testing.T) (victim *os.Process, listener, rdm netip.AddrPort) {
	child := rerun(t)
	must(child.StdinPipe())
	output := bufio.NewScanner(must(child.StdoutPipe()))
	check(t, child.Start())
	t.Cleanup(func() { _ = child.Wait() }) // the test, or else its context, has killed it
	for output.Scan() {
		if words := strings.Fields(output.Text()); len(words) == 3 && words[0] == "listening" {
			return child.Process, netip.MustParseAddrPort(words[1]), netip.MustParseAddrPort(words[2])
		}
	}
	t.Fatal("the child process ended before it listened")
	return
}

func TestKilledProcessFailsEveryKindOfOperation(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		if isRerun(t) {
			serveAsVictim(t, config)
			return
		}
		victim, listener, rdmAddr := startVictim(t)
		e, ctx := newEnd(t, config), bounded(t)
		othersGoOn := newBystander(t, e.domain)
		e.Endpoint = must(e.domain.Dial(ctx, listener.String(), e.config))
		rdm := must(e.domain.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Queues: e.config.Queues}))
		peer, big := must(rdm.Insert(rdmAddr)), make([]byte, stallSize)
		check(t, e.Write(ctx, big, rawRemote))
		check(t, rdm.Write(ctx, peer, big, rawRemote))

		// A stopped process answers nothing, so all of these are pending at its death.
		check(t, victim.Signal(syscall.SIGSTOP))
		must(syscall.Wait4(victim.Pid, nil, syscall.WUNTRACED, nil))
		posts := []error{
			e.PostRecv(make([]byte, 8), 0),
			e.PostRead(make([]byte, stallSize), rawRemote, 1),
			e.PostAtomic(rma.Atomic{Op: rma.Add, Remote: must(rawRemote.Range(0, 8)), ID: 2}),
			postDelivered(e, big[:8], 3),
			e.PostWrite(big, rawRemote, 4),
			postDelivered(e, big, 5),
			rdm.PostRecvMsg(msg.Recv{From: peer, ID: 6}),
			rdm.PostRead(peer, make([]byte, 8), rawRemote, 7),
			rdm.PostWrite(peer, big, rawRemote, 8),
		}
		check(t, errors.Join(posts...))
		blocked := background(func() error { return e.Write(ctx, big, rawRemote) })
		othersGoOn(t)
		expectNone(t, e.cq)

		check(t, victim.Kill())
		failed := map[uint64]bool{}
		for range posts {
			c := nextCompletion(t, e.cq)
			wantPeerGone(t, c.Err)
			failed[c.ID] = true
		}
		if len(failed) != len(posts) {
			t.Errorf("the ids that completed are %v, want 0 to %d", failed, len(posts)-1)
		}
		wantPeerGone(t, blocked())
		expectNone(t, e.cq)
		othersGoOn(t)
	})
}

// A supervisor starts the successor as soon as it has reaped a crashed server.
func TestKilledProcessLeavesItsPortsToASuccessor(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		if isRerun(t) {
			serveAsVictim(t, config)
			return
		}
		d := openDomain(t, config)
		for range shortOr(2, 10) {
			victim, listener, rdm := startVictim(t)
			served := must(d.Dial(bounded(t), listener.String(), fabric.EndpointConfig{}))
			check(t, victim.Kill())
			must(victim.Wait())
			ln, err := d.Listen(listener.String(), fabric.ListenConfig{})
			check(t, err)
			successor, err := d.OpenRDM(rdm.String(), fabric.RDMConfig{})
			check(t, err)
			check(t, errors.Join(ln.Close(), successor.Close(), served.Close()))
		}
	})
}
