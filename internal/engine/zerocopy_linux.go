package engine

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/ring"
)

// noticeCheck is how often a failed engine looks for notices. Its ring may have no
// descriptor left to watch.
const noticeCheck = time.Millisecond

// loanTable tracks the zero-copy sends whose memory the kernel still holds.
type loanTable struct {
	lenders map[uint32]*Socket // by the id in their requests
	lastID  uint32
	thread  *submitThread // started for the first
	watched bool          // the gate watches the ring, for their notices
}

// idOf returns the id by which the notices of s's sends find it.
func (t *loanTable) idOf(s *Socket) uint32 {
	if s.lent == 0 {
		for t.lastID++; t.lenders[t.lastID] != nil; {
			t.lastID++
		}
		s.lenderID = t.lastID
	}
	return s.lenderID
}

func (t *loanTable) add(s *Socket) {
	if t.lenders == nil {
		t.lenders = map[uint32]*Socket{}
	}
	s.lent++
	t.lenders[s.lenderID] = s
}

// release returns the socket whose send a notice has ended.
func (t *loanTable) release(id uint32) *Socket {
	s := t.lenders[id]
	if s.lent--; s.lent == 0 {
		delete(t.lenders, id)
	}
	return s
}

// watchNotices makes a notice end a Sleep. At other times the gate must not
// watch the ring, or every completion would wake a thread.
func (u *uring) watchNotices() {
	wanted := len(u.loans.lenders) > 0 && !u.muted()
	if wanted == u.loans.watched {
		return
	}
	how := unix.EPOLL_CTL_DEL
	u.loans.watched = wanted
	if wanted {
		how = unix.EPOLL_CTL_ADD
	}
	if err := u.control(how, u.ring.Fd(), unix.EPOLLIN); err != nil {
		u.fail(err)
	}
}

// submitThread submits from a thread that runs nothing else. The kernel posts a
// notice from the thread that submitted the send, and any other thread may be
// stuck in the program's fsync by then.
type submitThread struct {
	asked    chan struct{}
	answered chan error
	done     chan struct{}
}

func (t *loanTable) submit(r *ring.Ring) error {
	if t.thread == nil {
		t.thread = &submitThread{asked: make(chan struct{}), answered: make(chan error), done: make(chan struct{})}
		go t.thread.serve(r)
	}
	t.thread.asked <- struct{}{}
	return <-t.thread.answered
}

func (t *submitThread) serve(r *ring.Ring) {
	defer close(t.done)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for range t.asked {
		t.answered <- r.SubmitPreemptible()
	}
}

func (t *loanTable) close() {
	if t.thread != nil {
		close(t.thread.asked)
		<-t.thread.done
	}
}
