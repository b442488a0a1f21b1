package engine

import (
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// interest is the same for every socket. Being edge-triggered, it needs no
	// system call to be armed again.
	interest = unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET

	// A look at the set costs half as much as a transfer. So a busy Poll
	// skips it, for an eighth of the time that the set has been
	// quiet, and at most for this long.
	maxPollInterval = 80 * time.Microsecond
)

// The kinds of event that each epoll flag makes ready.
const (
	onInput  = kinds(1<<Readable | 1<<Accepted)
	onOutput = kinds(1<<Writable | 1<<Connected)
	onHangUp = kinds(1<<Readable | 1<<HungUp)
)

// connector makes connections in an engine's own way. Neither call waits.
type connector interface {
	accept(listener *Socket) (fd int, errno unix.Errno)
	connect(fd int, sockaddr []byte) unix.Errno
}

// poller is the part that both engines share. It learns of readiness from one
// epoll set, which belongs to no thread, so no blocked thread can hold an event back.
type poller struct {
	kernelSockets
	sleeper
	connector connector
	hooks     dialHooks

	sockets map[int32]*Socket // those in the set
	due     []*Socket         // those that may be both armed and ready
	edges   [256]unix.EpollEvent

	epoch                time.Time
	nextPoll, quietSince time.Duration // since epoch

	events, handed []Event
	failure        error
}

func (p *poller) open(c connector, options Options) (err error) {
	if p.set, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	p.connector, p.sockets, p.epoch = c, map[int32]*Socket{}, time.Now()
	if err := p.sleeper.open(options.BusyPoll); err != nil {
		return errors.Join(err, unix.Close(p.set))
	}
	return nil
}

func (p *poller) close() error {
	return errors.Join(p.hooks.close(), p.sleeper.close(), unix.Close(p.set))
}

func (p *poller) Syscalls() uint64     { return p.syscalls.Load() }
func (p *poller) Pending() bool        { return len(p.due) > 0 || len(p.events) > 0 }
func (p *poller) Adopt(fd int) *Socket { return &Socket{FD: fd} }

// fail reports, once, that the engine can do no more.
func (p *poller) fail(err error) {
	if p.failure == nil {
		p.failure = err
		p.events = append(p.events, Event{Kind: Failed, Err: err})
	}
}

func (p *poller) Detach(s *Socket) int {
	fd := s.FD
	p.unwatch(s)
	s.FD, s.Owner, s.armed = -1, nil, 0
	return fd
}

func (p *poller) CloseSocket(s *Socket) {
	dialing := s.armed.has(Connected) // so it may have connected to itself
	fd := p.Detach(s)
	if s.lent > 0 || dialing {
		reset(fd)
	}
	closeSocket(fd, s.shared)
}

func (p *poller) Arm(s *Socket, kind Kind) {
	if s.armed.has(kind) {
		return
	}
	// A send can stop short with room to spare, and then no edge would follow.
	if !s.watched || kind == Writable {
		if err := p.watch(s); err != nil {
			p.events = append(p.events, Event{Socket: s, Kind: kind, Err: err})
			return
		}
	}
	s.armed, s.spins = s.armed.with(kind), 0
	if s.ready.has(kind) {
		p.due = append(p.due, s)
	}
}

// watch has the kernel report what s is ready for now, and each change after that.
func (p *poller) watch(s *Socket) error {
	how := unix.EPOLL_CTL_ADD
	if s.watched {
		how = unix.EPOLL_CTL_MOD
	}
	p.syscalls.Add(1)
	if err := unix.EpollCtl(p.set, how, s.FD, &unix.EpollEvent{Events: interest, Fd: int32(s.FD)}); err != nil {
		return os.NewSyscallError("epoll_ctl", err)
	}
	s.watched, s.ready, p.sockets[int32(s.FD)] = true, 0, s
	return nil
}

func (p *poller) unwatch(s *Socket) {
	if s.watched {
		s.watched = false
		delete(p.sockets, int32(s.FD))
		p.syscalls.Add(1)
		_ = unix.EpollCtl(p.set, unix.EPOLL_CTL_DEL, s.FD, nil) // it is in the set
	}
}

// noteRead keeps a socket's readiness up to date after a receive.
func (p *poller) noteRead(t *Transfer) {
	s := t.Socket
	// A receive into the program's memory may also stop short at a bad page.
	if drained := t.Err == nil && !t.Full && (t.staged || t.N == 0); drained && !s.ready.has(HungUp) {
		s.ready &^= onInput
	}
	if t.Speculative && s.spins < hotAfter {
		// Out of the set, a socket that is spun on costs its sender nothing.
		if s.spins++; s.spins == hotAfter && s.armed == 0 {
			p.unwatch(s)
		}
	}
}

func (p *poller) Poll(idle bool) []Event {
	p.noteAwake()
	now := time.Since(p.epoch)
	if now < p.nextPoll && !idle {
		return nil
	}
	if p.harvest() {
		p.quietSince = now
	}
	p.nextPoll = now + min((now-p.quietSince)/8, maxPollInterval)
	return p.collect()
}

// collect returns the events that are known.
func (p *poller) collect() []Event {
	if len(p.due) > 0 {
		for _, s := range p.due {
			p.report(s)
		}
		clear(p.due)
		p.due = p.due[:0]
	}
	if len(p.events) == 0 {
		return nil
	}
	// An error that was known at once may be about a socket that has closed since.
	p.events = slices.DeleteFunc(p.events, func(e Event) bool { return e.Err != nil && e.Socket != nil && e.Socket.FD < 0 })
	clear(p.handed)
	p.events, p.handed = p.handed[:0], p.events
	return p.handed
}

// harvest reports whether a socket has become ready for what its owner awaits.
func (p *poller) harvest() (found bool) {
	p.syscalls.Add(1)
	n, errno := epollCheck(p.set, p.edges[:])
	if errno != 0 && errno != unix.EINTR {
		p.fail(os.NewSyscallError("epoll_wait", errno))
	}
	for _, edge := range p.edges[:n] {
		if edge.Fd == hooksReturned {
			p.resumeDials()
			continue
		}
		s := p.sockets[edge.Fd]
		if s == nil { // it is the device's, or the program has closed it and another process has a copy
			continue
		}
		if s.ready |= readyFor(edge.Events); s.ready&s.armed != 0 {
			p.due, found = append(p.due, s), true
		}
	}
	return found
}

func readyFor(flags uint32) (ready kinds) {
	if flags&(unix.EPOLLERR|unix.EPOLLHUP) != 0 {
		return onInput | onOutput | onHangUp
	}
	if flags&unix.EPOLLIN != 0 {
		ready |= onInput
	}
	if flags&unix.EPOLLOUT != 0 {
		ready |= onOutput
	}
	if flags&unix.EPOLLRDHUP != 0 {
		ready |= onHangUp
	}
	return ready
}

// report makes the events of each kind for which s is both armed and ready.
func (p *poller) report(s *Socket) {
	for kind := Readable; kind <= Accepted; kind++ {
		if !(s.armed & s.ready).has(kind) {
			continue
		}
		switch s.armed = s.armed.without(kind); kind {
		case Connected:
			p.events = append(p.events, Event{Socket: s, Kind: kind, Err: p.dialResult(s)})
		case Accepted:
			p.acceptBatch(s)
		default:
			p.events = append(p.events, Event{Socket: s, Kind: kind})
		}
	}
}
