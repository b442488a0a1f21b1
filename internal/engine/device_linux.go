package engine

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/internal/disk"
)

// device is a domain's disk.Device. A ring of its own does what io_uring can do without a thread for
// each request: O_DIRECT, and reads that miss the page cache. Workers do the rest, and everything on epoll.
type device struct {
	pipes
	workers workers
	ring    *diskRing // nil without one
	plain   []*disk.Job
	reaped  []*disk.Job
}

func (e *epoll) OpenDevice() (disk.Device, error) { return e.openDevice(false) }
func (u *uring) OpenDevice() (disk.Device, error) { return u.openDevice(true) }

func (p *poller) openDevice(wantsRing bool) (disk.Device, error) {
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	d := new(device)
	if wantsRing {
		d.ring, _ = openDiskRing(bell) // the workers can do without
	}
	d.workers.init(bell, d.ring != nil)
	if err = p.endSleepOn(bell); err == nil && d.ring != nil {
		err = p.endSleepOn(d.ring.ring.Fd())
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// endSleepOn adds a descriptor to the set, with no Socket and so with no Event.
func (p *poller) endSleepOn(fd int) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: int32(fd)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.set, unix.EPOLL_CTL_ADD, fd, &event))
}

func (d *device) Start(jobs []*disk.Job) {
	for _, job := range jobs {
		if job.File.Align == 0 || job.Kind == disk.Sync || !d.ring.add(job) {
			d.plain = append(d.plain, job)
		}
	}
	d.handOver(false)
}

func (d *device) handOver(retried bool) {
	d.ring.submit()
	d.workers.add(d.plain, retried)
	d.plain = d.plain[:0]
}

func (d *device) Ready() bool { return d.workers.ready.Load() || d.ring.ready() }

// Reap passes a job that either side could not finish to the other.
func (d *device) Reap(over []*disk.Job) []*disk.Job {
	d.reaped = d.workers.reap(d.reaped[:0])
	for _, job := range d.reaped {
		if !errors.Is(job.Err, errNotCached) {
			over = append(over, job)
		} else if job.Err = nil; !d.ring.add(job) {
			d.plain = append(d.plain, job)
		}
	}
	over, d.plain = d.ring.reap(over, d.plain)
	d.handOver(true)
	return over
}

func (d *device) Registered() []byte {
	if d.ring == nil {
		return nil
	}
	return d.ring.register()
}

func (d *device) Close() error {
	d.workers.all.Wait()
	d.closePipes()
	return errors.Join(d.ring.close(), unix.Close(d.workers.bell))
}
