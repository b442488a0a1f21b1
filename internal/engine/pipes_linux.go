package engine

import (
	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/internal/disk"
)

// maxPipes is a quarter of what an unprivileged user may have of this size by default, in all processes.
const maxPipes = 16

// pipes carry a file's pages to a socket.
type pipes struct {
	idle []*disk.Pipe
	open int
}

func (ps *pipes) GetPipe() *disk.Pipe {
	if last := len(ps.idle) - 1; last >= 0 {
		p := ps.idle[last]
		ps.idle = ps.idle[:last]
		return p
	}
	var ends [2]int
	if ps.open == maxPipes || unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return nil
	}
	p := &disk.Pipe{Out: ends[0], In: ends[1]}
	ps.open++
	if _, err := unix.FcntlInt(uintptr(p.In), unix.F_SETPIPE_SZ, disk.PipeSize); err != nil {
		ps.closePipe(p)
		return nil
	}
	return p
}

func (ps *pipes) PutPipe(p *disk.Pipe) {
	if unread, err := unix.IoctlGetUint32(p.Out, unix.TIOCINQ); err == nil && unread == 0 {
		ps.idle = append(ps.idle, p)
	} else {
		ps.closePipe(p)
	}
}

func (ps *pipes) closePipe(p *disk.Pipe) {
	_, _ = unix.Close(p.In), unix.Close(p.Out) // a pipe has nothing to report
	ps.open--
}

func (ps *pipes) closePipes() {
	for _, p := range ps.idle {
		ps.closePipe(p)
	}
}

// splice makes a transfer from a pipe. It is no SQE, since the ring would hand it to a thread and so keep it beyond Run.
func (p *poller) splice(t *Transfer) {
	p.syscalls.Add(1)
	n, _, errno := unix.Syscall6(unix.SYS_SPLICE, uintptr(t.Pipe), 0, uintptr(t.Socket.FD), 0, uintptr(t.Piped), unix.SPLICE_F_NONBLOCK)
	if errno != 0 {
		t.settle(-int(errno), t.Piped)
	} else {
		t.settle(int(n), t.Piped)
	}
}
