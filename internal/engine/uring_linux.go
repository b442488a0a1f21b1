package engine

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/ring"
)

// An SQE's user data is a request: from the top, a socket's slot (32 bits), a
// transfer's place in its batch (24 bits), and a Kind or one of these (8 bits).
const (
	transferred = Released + 1 + iota
	ignored
)

func request(slot int32, place int, kind Kind) uint64 {
	return uint64(slot)<<32 | uint64(place)<<8 | uint64(kind)
}

// fixedFrom is the least transfer that takes a FIXED opcode. Those go through the
// file layer, which costs a small or an empty one more than the buffer saves.
const fixedFrom = 8 << 10

// uring is the engine in which every send, receive, accept and connect is an SQE.
type uring struct {
	kernelSockets
	ring    *ring.Ring
	pins    pinTable
	files   fileTable
	staging []byte
	mapping []byte // that holds it

	// A slot is reused only after the last CQE that names it.
	sockets   []*Socket
	freeSlots []int32
	toArm     []*Socket

	batch     []Transfer
	attempted [MaxBatch]int
	vectors   vectors
	unsettled int

	cqes           [256]ring.CQE
	events, handed []Event

	fixedFlags uint32 // 0 if the FIXED opcodes would wait
	zeroCopy   bool
	napi       bool
	asleep     atomic.Bool
	syscalls   uint64
}

// NewURing returns an engine on io_uring, or why the system refuses one.
func NewURing(options Options) (Engine, error) {
	r, err := newRing()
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
	u := &uring{ring: r, staging: staging[:stagingOut+stagingIn], mapping: mapping, zeroCopy: r.Supports(ring.OpSendZC)}
	u.fixedFlags = probeFixedFlags()
	u.pins.open(r, staging)
	u.files.open(r)
	u.napi = r.RegisterNAPI(options.BusyPoll) == nil
	return u, nil
}

// newRing settles for smaller queues when they count against a tight memlock limit.
func newRing() (*ring.Ring, error) {
	entries := uint32(256)
	if memlockLimit() < 1<<20 {
		entries = 16
	}
	for ; ; entries /= 4 {
		r, err := ring.New(entries, 8*entries)
		if !errors.Is(err, unix.ENOMEM) || entries <= 16 {
			return r, err
		}
	}
}

// probeFixedFlags returns the RWF_ flags that sockets take, or 0 if they cannot be
// told not to wait.
func probeFixedFlags() uint32 {
	const rwfNoSignal = 0x100 // Linux 6.18
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|socketFlags, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	for _, flags := range []uint32{unix.RWF_NOWAIT | rwfNoSignal, unix.RWF_NOWAIT} {
		if _, err := unix.Pwritev2(pair[0], [][]byte{{0}}, -1, int(flags)); err == nil {
			return flags
		}
	}
	return 0
}

func (u *uring) Close() error {
	u.pins.close()
	return errors.Join(u.ring.Close(), mem.Unmap(u.mapping))
}

func (u *uring) Features() []Feature {
	return []Feature{
		{Name: "registered buffers", Present: u.pins.err == nil, Remedy: fmt.Sprint(u.pins.err)},
		{Name: "FIXED opcodes on sockets", Present: u.fixedFlags != 0, Remedy: "use Linux 6.4 or later"},
		{Name: "zero-copy sends", Present: u.zeroCopy, Remedy: "use Linux 6.2 or later, and leave room under ulimit -l and net.core.optmem_max"},
		{Name: "NAPI busy polling", Present: u.napi, Remedy: "use Linux 6.9 or later"},
	}
}

func (u *uring) Syscalls() uint64 { return u.syscalls }
func (u *uring) Staging() (out, in []byte) {
	return u.staging[:stagingOut:stagingOut], u.staging[stagingOut:]
}
func (u *uring) Pin(p []byte) func() { return u.pins.pin(p) }
func (u *uring) Pending() bool       { return len(u.toArm) > 0 || len(u.events) > 0 }

func (u *uring) CanLend(p []byte) bool {
	_, pinned := u.pins.find(p)
	return pinned && u.zeroCopy
}

func (u *uring) Run(transfers []Transfer) []Event {
	u.batch, u.unsettled = transfers, len(transfers)
	for i := range transfers {
		if t := &transfers[i]; t.Speculative && !t.Socket.registered {
			u.files.warm(t.Socket)
		}
	}
	for i := range transfers {
		u.prepareTransfer(i)
	}
	if len(u.toArm) > 0 {
		u.prepareArms()
	}
	u.exchange()
	for u.unsettled > 0 { // they cannot block, but their CQEs may have overflowed
		u.submit()
		u.reap()
	}
	u.batch = nil
	u.Wake()
	if len(u.events) == 0 {
		return nil
	}
	clear(u.handed)
	u.events, u.handed = u.handed[:0], u.events
	return u.handed
}

// exchange submits what is prepared and reaps what has completed.
func (u *uring) exchange() {
	for due := u.ring.Unsubmitted() > 0; ; due = true {
		if due {
			u.submit()
		}
		if u.reap(); u.ring.Unsubmitted() == 0 && !u.ring.Overflowed() {
			return
		}
	}
}

func (u *uring) submit() {
	u.syscalls++
	switch err := u.ring.Submit(); {
	case err == nil:
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EBUSY), errors.Is(err, unix.EINTR), errors.Is(err, unix.ENOMEM):
		runtime.Gosched()
	default:
		// Only a program that closed our descriptor, or filtered the call after
		// the ring was made, gets here. Buffers could no longer be accounted for.
		panic(fmt.Errorf("ringfab: io_uring_enter: %w", err))
	}
}

func (u *uring) nextSQE(request uint64) *ring.SQE {
	for {
		if sqe := u.ring.NextSQE(request); sqe != nil {
			return sqe
		}
		u.exchange()
	}
}

func (u *uring) prepareTransfer(i int) {
	t := &u.batch[i]
	sqe := u.nextSQE(request(t.Socket.slot, i, transferred))
	if len(t.Bufs) == 1 {
		u.attempted[i] = len(t.Bufs[0])
		u.prepareSingle(sqe, t)
	} else {
		message, total := u.vectors.message(i, t.Bufs)
		u.attempted[i] = total
		if t.Send {
			sqe.Sendmsg(t.Socket.FD, message, unix.MSG_DONTWAIT)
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
	if t.ZeroCopy || (len(p) >= fixedFrom && !t.Speculative) {
		slot, pinned = u.pins.find(p)
	}
	t.ZeroCopy = t.ZeroCopy && pinned && u.zeroCopy
	switch fixed := pinned && u.fixedFlags != 0; {
	case t.ZeroCopy:
		sqe.SendZC(fd, p, slot, unix.MSG_DONTWAIT)
	case fixed && t.Send:
		sqe.WriteFixed(fd, p, slot, u.fixedFlags)
	case fixed:
		sqe.ReadFixed(fd, p, slot, unix.RWF_NOWAIT)
	case t.Send:
		sqe.Send(fd, p, unix.MSG_DONTWAIT)
	default:
		sqe.Recv(fd, p, unix.MSG_DONTWAIT)
	}
}

func (u *uring) reap() {
	for {
		n := u.ring.Reap(u.cqes[:])
		for _, cqe := range u.cqes[:n] {
			switch kind := Kind(cqe.UserData); {
			case kind == ignored:
			case cqe.Notif():
				u.complete(cqe, Released)
			case kind == transferred:
				u.settleTransfer(cqe)
			default:
				u.complete(cqe, kind)
			}
		}
		if n < len(u.cqes) {
			return
		}
	}
}

func (u *uring) settleTransfer(cqe ring.CQE) {
	i := int(uint32(cqe.UserData) >> 8)
	t := &u.batch[i]
	u.unsettled--
	if len(t.Bufs) > 1 {
		u.vectors.forget(i)
	}
	if t.Lent = cqe.More(); t.Lent {
		t.Socket.lent++
	}
	switch errno := unix.Errno(-cqe.Res); {
	case t.ZeroCopy && (errno == unix.EINVAL || errno == unix.EOPNOTSUPP || errno == unix.ENOMEM || errno == unix.ENOBUFS):
		u.zeroCopy = false // it counts as a send that would block, and is tried again with a copy
	default:
		t.settle(int(cqe.Res), u.attempted[i])
	}
}

func (u *uring) PrepareSleep() {
	u.syscalls++
	u.asleep.Store(true)
}

func (u *uring) Sleep() {
	_ = u.ring.Wait() // a lasting failure shows in the next submit
	u.asleep.Store(false)
}

// Wake leaves a completion unreaped, which also stops a sleeper that has not
// yet entered the kernel. So it must follow every reap.
func (u *uring) Wake() {
	if !u.asleep.Load() {
		return
	}
	u.nextSQE(request(0, 0, ignored)).Nop()
	for u.submit(); u.ring.Unsubmitted() > 0; u.submit() {
		u.reap()
	}
}
