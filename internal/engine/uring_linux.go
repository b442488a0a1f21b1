package engine

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/ring"
)

// request is an SQE's user data. For a transfer it is, from the top, its socket's
// id as a lender (32 bits) and its place in the batch.
const (
	requestTry   = MaxBatch + iota // an accept, a connect or a probe
	requestAside                   // goes with that, and its result does not matter
)

// maxRefusal is how long the kernel may keep asking us to try again.
const maxRefusal = time.Second

const cqesPerSQE = 8

// uring is the engine in which every send, receive, accept and connect is an SQE.
type uring struct {
	poller
	staging
	mapping []byte // that holds staging
	ring    *ring.Ring
	pins    pinTable
	files   fileTable
	loans   loanTable

	batch     []Transfer
	attempted [MaxBatch]int
	vectors   vectors
	unsettled int   // SQEs whose CQE has not come
	tried     int32 // the result of requestTry
	trying    bool
	sockaddr  []byte // of a connect, kept on the heap
	reach     reach
	cqes      [256]ring.CQE

	fixed    fixedSupport
	zeroCopy bool
}

// reach is what the prepared SQEs touch, which decides how they are submitted.
type reach uint8

const (
	stagingOnly reach = iota
	programMemory
	lentMemory
)

// NewURing returns an engine on io_uring, or why the system refuses one.
func NewURing(options Options) (Engine, error) {
	r, _, err := newRing()
	if err != nil {
		return nil, err
	}
	if !r.Supports(ring.OpSend, ring.OpRecv, ring.OpSendmsg, ring.OpRecvmsg, ring.OpAccept, ring.OpConnect) {
		return nil, errors.Join(fmt.Errorf("%w: io_uring lacks socket operations; use Linux 6.1 or later", op.ErrUnsupported), r.Close())
	}
	staging, mapping, err := mem.MapHuge()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("map staging memory: %w", err), r.Close())
	}
	u := &uring{ring: r, staging: staging[:stagingSize], mapping: mapping, zeroCopy: r.Supports(ring.OpSendZC)}
	if err := u.open(u, options); err != nil {
		return nil, errors.Join(err, r.Close(), mem.Unmap(mapping))
	}
	u.pins.open(r, staging)
	u.probeFixed()
	u.files.open(r)
	return u, nil
}

// newRing settles for smaller queues when they count against a tight memlock limit.
func newRing() (r *ring.Ring, entries int, err error) {
	entries = 256
	if memlockLimit() < 1<<20 {
		entries = 16
	}
	for ; ; entries /= 4 {
		r, err = ring.New(uint32(entries), uint32(cqesPerSQE*entries))
		if !errors.Is(err, unix.ENOMEM) || entries <= 16 {
			return r, entries, err
		}
	}
}

func (u *uring) Close() error {
	u.loans.close()
	u.pins.close()
	return errors.Join(u.close(), u.ring.Close(), mem.Unmap(u.mapping))
}

func (u *uring) Features() []Feature {
	return []Feature{
		{Name: "registered buffers", Present: u.pins.err == nil, Remedy: fmt.Sprint(u.pins.err)},
		{Name: "FIXED opcodes on sockets", Present: u.fixed.flags != 0, Remedy: "use Linux 6.4 or later"},
		{Name: fixedSendsFeature, Present: u.fixed.sends, Remedy: "use Linux 7.2 or later, with registered buffers"},
		{Name: "zero-copy sends", Present: u.zeroCopy, Remedy: "use Linux 6.2 or later, and leave room under ulimit -l and net.core.optmem_max"},
		u.napiFeature(),
	}
}

func (u *uring) Pin(p []byte) func() { return u.pins.pin(p) }

func (u *uring) Detach(s *Socket) int {
	u.files.release(s)
	return u.poller.Detach(s)
}

func (u *uring) CloseSocket(s *Socket) {
	u.files.release(s)
	u.poller.CloseSocket(s)
}

func (u *uring) PrepareSleep() {
	u.poller.PrepareSleep()
	u.watchNotices()
	if u.failure != nil && len(u.loans.lenders) > 0 {
		u.wakeAt(time.Now().Add(noticeCheck))
	}
}

func (u *uring) CanLend(p []byte) bool {
	_, pinned := u.pins.find(p)
	return pinned && u.zeroCopy
}

func (u *uring) Run(transfers []Transfer) []Event {
	switch {
	case len(transfers) == 1 && u.mayGoAlone(&transfers[0]):
		u.transferAlone(transfers)
	case len(transfers) > 0:
		u.transfer(transfers)
	}
	if len(u.loans.lenders) > 0 || u.loans.watched {
		u.exchange()
		u.watchNotices()
	}
	return u.collect()
}

func (u *uring) transfer(transfers []Transfer) {
	u.batch = transfers
	for i := range transfers {
		if t := &transfers[i]; t.becomesHot() {
			u.files.add(t.Socket)
		}
	}
	for i := range transfers {
		u.prepareTransfer(i)
	}
	u.settleBatch()
}

// mayGoAlone reports whether t is a brief transfer of one buffer, and no other CQE can come before its own.
func (u *uring) mayGoAlone(t *Transfer) bool {
	return len(t.Bufs) == 1 && mem.Within(t.Bufs[0], u.staging) && !t.becomesHot() && len(u.loans.lenders) == 0 && u.failure == nil
}

// transferAlone is transfer for a batch of one. A small request waits for each function
// on its way, most of all for those that return from a system call. So this has few.
func (u *uring) transferAlone(batch []Transfer) {
	t, sqe := &batch[0], u.ring.NextSQE(0)
	t.staged = true
	if u.prepareSingle(sqe, t); t.Socket.registered {
		sqe.FixedFile(t.Socket.file)
	}
	u.syscalls.Add(1)
	if u.ring.Submit() != nil || u.ring.Reap(u.cqes[:1]) == 0 {
		u.batch, u.attempted[0], u.unsettled = batch, len(t.Bufs[0]), 1
		u.settleBatch()
		return
	}
	if t.settle(int(u.cqes[0].Res), len(t.Bufs[0])); !t.Send {
		u.noteRead(t)
	}
}

// settleBatch gives each transfer that is prepared its result.
func (u *uring) settleBatch() {
	transfers := u.batch
	u.exchange()
	if u.failure != nil {
		for i := range transfers {
			u.vectors.forget(i)
			transfers[i].Err = u.failure
		}
	}
	u.batch = nil
}

// exchange submits what is prepared, and reaps its results. None of it can wait,
// but the kernel may be short of memory or of room for CQEs.
func (u *uring) exchange() {
	for u.failure == nil && (u.unsettled > 0 || u.ring.Overflowed()) {
		u.submit()
		u.reap()
		if u.trying && u.unsettled == 1 { // its cancel came too soon
			u.nextSQE(requestAside).AsyncCancel(requestTry)
		}
	}
	u.reach = stagingOnly
	if len(u.loans.lenders) > 0 {
		u.reap()
	}
}

func (u *uring) submit() {
	err := u.enter()
	if err == nil {
		return
	}
	for deadline := time.Now().Add(maxRefusal); isTemporary(err) && time.Now().Before(deadline); err = u.enter() {
		u.reap()
		runtime.Gosched()
	}
	if err != nil {
		// The program has closed our descriptor, or filtered the call. What is
		// prepared is never submitted now, so its buffers are safe to give back.
		u.fail(fmt.Errorf("io_uring_enter has stopped working: %w", err))
	}
}

func isTemporary(err error) bool {
	return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOMEM)
}

func (u *uring) enter() error {
	u.syscalls.Add(1)
	switch u.reach {
	case stagingOnly:
		return u.ring.Submit()
	case programMemory:
		return u.ring.SubmitPreemptible()
	default:
		return u.loans.submit(u.ring)
	}
}

// nextSQE returns a blank SQE. After a failure it is one that nobody reads.
func (u *uring) nextSQE(request uint64) *ring.SQE {
	for u.failure == nil {
		if sqe := u.ring.NextSQE(request); sqe != nil {
			u.unsettled++
			return sqe
		}
		u.submit()
		u.reap()
	}
	return new(ring.SQE)
}

func (u *uring) accept(listener *Socket) (int, unix.Errno) {
	u.nextSQE(requestTry).Accept(listener.FD, socketFlags)
	return u.try(unix.EAGAIN)
}

func (u *uring) connect(fd int, sockaddr []byte) unix.Errno {
	u.sockaddr = sockaddr
	u.nextSQE(requestTry).Connect(fd, sockaddr)
	_, errno := u.try(unix.EINPROGRESS)
	return errno
}

// try runs the accept or connect just prepared. Those cannot be told not to wait,
// so a cancel follows in the same batch, and is reported as wouldWait. TCP goes
// on connecting all the same.
func (u *uring) try(wouldWait unix.Errno) (int, unix.Errno) {
	u.trying = true
	u.nextSQE(requestAside).AsyncCancel(requestTry)
	u.exchange()
	switch errno := unix.Errno(-u.tried); {
	case u.trying || errno == unix.ECANCELED:
		return -1, wouldWait
	case u.tried < 0:
		return -1, errno
	}
	return int(u.tried), 0
}

func (u *uring) prepareTransfer(i int) {
	t := &u.batch[i]
	if t.Piped > 0 {
		u.splice(t)
		return
	}
	request := uint64(i)
	t.staged, t.ZeroCopy = u.holds(t), t.ZeroCopy && u.CanLend(t.Bufs[0])
	if t.ZeroCopy {
		request |= uint64(u.loans.idOf(t.Socket)) << 32
	}
	sqe := u.nextSQE(request)
	if t.ZeroCopy {
		u.reach = lentMemory
	} else if !t.staged {
		u.reach = max(u.reach, programMemory)
	}
	if len(t.Bufs) == 1 {
		u.attempted[i] = len(t.Bufs[0])
		u.prepareSingle(sqe, t)
	} else {
		message, total := u.vectors.message(i, t.Bufs)
		u.attempted[i] = total
		if t.Send {
			sqe.Sendmsg(t.Socket.FD, message, t.flags())
		} else {
			sqe.Recvmsg(t.Socket.FD, message, unix.MSG_DONTWAIT)
		}
	}
	if t.Socket.registered {
		sqe.FixedFile(t.Socket.file)
	}
}

func (u *uring) prepareSingle(sqe *ring.SQE, t *Transfer) {
	fd, p := t.Socket.FD, t.Bufs[0]
	var slot uint16
	var pinned bool
	if t.ZeroCopy || u.fixed.pays(t) {
		slot, pinned = u.pins.find(p)
	}
	switch byFile := pinned && !u.fixed.sends; {
	case t.ZeroCopy:
		sqe.SendZC(fd, p, slot, unix.MSG_DONTWAIT)
		return
	case byFile && t.Send:
		sqe.WriteFixed(fd, p, slot, u.fixed.flags)
	case byFile:
		sqe.ReadFixed(fd, p, slot, unix.RWF_NOWAIT)
	case t.Send:
		sqe.Send(fd, p, t.flags())
	default:
		sqe.Recv(fd, p, unix.MSG_DONTWAIT)
	}
	if pinned && u.fixed.sends {
		sqe.FixedBuffer(slot)
	}
}

func (u *uring) reap() {
	for {
		n := u.ring.Reap(u.cqes[:])
		for _, cqe := range u.cqes[:n] {
			u.complete(cqe)
		}
		if n < len(u.cqes) {
			return
		}
	}
}

func (u *uring) complete(cqe ring.CQE) {
	if cqe.Notif() {
		s := u.loans.release(uint32(cqe.UserData >> 32))
		u.events = append(u.events, Event{Socket: s, Kind: Released, Copied: cqe.Copied()})
		return
	}
	u.unsettled--
	switch request := uint32(cqe.UserData); request {
	case requestAside:
	case requestTry:
		u.tried, u.trying = cqe.Res, false
	default:
		u.settleTransfer(int(request), cqe)
	}
}

func (u *uring) settleTransfer(i int, cqe ring.CQE) {
	t := &u.batch[i]
	if len(t.Bufs) > 1 {
		u.vectors.forget(i)
	}
	if t.Lent = cqe.More(); t.Lent {
		u.loans.add(t.Socket)
	}
	switch errno := unix.Errno(-cqe.Res); {
	case t.ZeroCopy && (errno == unix.EINVAL || errno == unix.EOPNOTSUPP || errno == unix.ENOMEM || errno == unix.ENOBUFS):
		u.zeroCopy = false // it counts as a send that would block, and is tried again with a copy
	default:
		t.settle(int(cqe.Res), u.attempted[i])
	}
	if !t.Send {
		u.noteRead(t)
	}
}
