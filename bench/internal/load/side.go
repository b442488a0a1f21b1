// Package load does each test's work over the fabric.
//
// Client and server are the same event loop. A phase ends in band: on each link
// the client sends a fence with its count of transfers, and the server answers
// with its own once it has seen them all.
package load

import (
	"errors"
	"fmt"

	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// Role says which side of a run this is.
type Role bool

// The roles.
const (
	Client Role = true
	Server Role = false
)

// Replies of the rpc test are tagged with their caller's slot, below these.
const (
	dataTag = 1<<32 + iota
	signalTag
)

// Side is one process's part in a run. It belongs to one goroutine.
type Side struct {
	plan  plan.Plan
	role  Role
	cq    *fabric.CQ
	links []link
	memory
	slots []slot // only in a verified run
	bulk  bulk   // only with --beside
	file  file   // only on a client

	spins        bool
	onFile       bool
	seesArrivals bool
	streamsSends bool
	level        op.Level

	quota       int64 // transfers that this phase may still start
	completed   int64 // transfers that the meter has not been told of
	unfinished  int   // links
	signalsOut  int
	deferred    []ticket // posts that found no room
	completions [128]op.Completion

	// The general forms of the posts, filled in once.
	segment [1][]byte
	remotes [1]mr.Remote
	send    msg.Send
	write   rma.Write
}

// New prepares a side's queue and memory. The caller closes the domain, and
// then calls [Side.Free], also if New fails.
func New(domain *fabric.Domain, p plan.Plan, role Role) (*Side, error) {
	verb := p.Test.Verb
	s := &Side{
		plan: p, role: role, level: op.Local,
		spins:        p.Spins(),
		onFile:       p.OnFile(),
		seesArrivals: verb == plan.Send || verb == plan.Tag || p.PingPongs(),
	}
	s.streamsSends = p.Test.Streams && !p.Verify && (verb == plan.Send || verb == plan.Tag)
	if p.Level == plan.Delivered {
		s.level = op.Delivered
	} else if p.Level == plan.Durable && s.onFile {
		s.level = op.Durable
	}
	s.send = msg.Send{Bufs: s.segment[:], Level: s.level}
	s.write = rma.Write{Bufs: s.segment[:], Remotes: s.remotes[:], Level: s.level, HasData: p.PingPongs()}
	var err error
	if s.cq, err = domain.NewCQ(fabric.CQConfig{Size: max(4096, 2*p.Conns*s.depth())}); err != nil {
		return s, err
	}
	if err := s.allocate(domain, p); err != nil {
		return s, err
	}
	if p.Verify {
		s.prepareVerification()
	}
	if p.Beside > 0 {
		err = s.allocateBulk(domain)
	}
	return s, err
}

// depth is the most that a link has posted in one direction.
func (s *Side) depth() int {
	const signals = 2
	if s.plan.Beside > 0 {
		return s.plan.Window + signals + plan.BesideWindow
	}
	return s.plan.Window + signals
}

// Queues returns the queues that this side's endpoints must have.
func (s *Side) Queues() fabric.Queues {
	const withinDefaults = 1024
	if s.depth() <= withinDefaults {
		return fabric.Queues{CQ: s.cq}
	}
	return fabric.Queues{CQ: s.cq, SendDepth: s.depth(), RecvDepth: s.depth()}
}

// Attach gives the side its connections and the peer's memory, and posts the first receives.
func (s *Side) Attach(links []fabric.Link, peer mr.Remote) error {
	if peer.Len != s.Remote().Len {
		return fmt.Errorf("the peer offers %d bytes of memory, want %d", peer.Len, s.Remote().Len)
	}
	s.peer, s.links = peer, make([]link, len(links))
	receives := 0
	if s.seesArrivals && s.plan.Test.Verb != plan.Write && (s.role == Server || s.plan.Both) {
		receives = s.plan.Window
	}
	for i := range links {
		s.links[i].Link = links[i]
		err := s.post(newTicket(signalIn, i, 0))
		for slot := 0; slot < receives && err == nil; slot++ {
			err = s.post(newTicket(receive, i, slot))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// post makes the post that a ticket stands for, now or once there is room.
func (s *Side) post(t ticket) error {
	var err error
	switch l := &s.links[t.link()]; t.purpose() {
	case transfer, readBack:
		switch {
		case s.onFile:
			err = s.postAccess(l, t)
		case s.slots == nil:
			err = s.postTransfer(l, t)
		case t.purpose() == readBack:
			err = l.PostRead(s.source(t), s.remote(t), uint64(t))
		default:
			err = s.postVerified(l, t)
		}
	case receive:
		err = s.postReceive(l, t)
	case signalOut:
		err = s.postSignal(l, t)
	case signalIn:
		err = l.PostRecvMsg(msg.Recv{ID: uint64(t), Tag: signalTag, Tagged: true})
	case bulkTransfer:
		err = s.postBulk(l, t)
	}
	if err == nil {
		return nil
	}
	return s.postLater(t, err)
}

// postLater takes a post that was refused, if only room was lacking.
func (s *Side) postLater(t ticket, err error) error {
	if !errors.Is(err, op.ErrQueueFull) {
		return err
	}
	if len(s.deferred) >= 2*len(s.links)*s.depth() {
		return errors.New("the peer has more in flight than its window")
	}
	s.deferred = append(s.deferred, t)
	return nil
}

func (s *Side) postTransfer(l *link, t ticket) error {
	switch s.plan.Test.Verb {
	case plan.Send:
		if s.level == op.Local {
			return l.PostSend(s.source(t), uint64(t))
		}
	case plan.Write:
		s.segment[0], s.remotes[0], s.write.ID = s.source(t), s.remote(t), uint64(t)
		if s.write.HasData {
			s.write.Data = uint64(t.link()) // the target's completion has no id to name it
		}
		return l.PostWriteMsg(s.write)
	case plan.Read:
		return l.PostRead(s.source(t), s.remote(t), uint64(t))
	case plan.Atomic:
		return l.PostAtomic(rma.Atomic{Op: rma.Add, Remote: s.remote(t), Operand: 1, ID: uint64(t)})
	case plan.Tag:
		return l.PostSendMsg(msg.Send{Bufs: [][]byte{s.source(t)}, Tagged: true, Tag: dataTag, ID: uint64(t), Level: s.level})
	}
	s.segment[0], s.send.ID = s.source(t), uint64(t)
	return l.PostSendMsg(s.send)
}

func (s *Side) postReceive(l *link, t ticket) (err error) {
	if s.plan.Test.Verb == plan.Tag {
		err = l.PostRecvMsg(msg.Recv{Bufs: [][]byte{s.target(t)}, Tagged: true, Tag: dataTag, ID: uint64(t)})
	} else {
		err = l.PostRecv(s.target(t), uint64(t))
	}
	if s.slots != nil && err == nil {
		s.expectNext(l, t)
	}
	return err
}
