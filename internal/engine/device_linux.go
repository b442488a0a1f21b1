package engine

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/mem"
)

// maxDiskRings bounds their threads and descriptors. Further disks do without.
const maxDiskRings = 16

// device is a domain's disk.Device. Rings of its own do what io_uring can do without a thread for
// each request: O_DIRECT, and reads that miss the page cache. Workers do the rest, and everything on epoll.
type device struct {
	pipes
	workers workers
	poller  *poller

	// A submit can wait for its disk, so each disk has its own ring, from its first job for one.
	rings  []*diskRing
	ringOf map[uint64]*diskRing // by device number, and nil for one whose ring has failed to open

	registered, mapping []byte // the second holds the first

	plain, reaped []*disk.Job
}

func (e *epoll) OpenDevice() (disk.Device, error) { return e.openDevice(false) }
func (u *uring) OpenDevice() (disk.Device, error) { return u.openDevice(true) }

func (p *poller) openDevice(hasRings bool) (disk.Device, error) {
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	d := &device{poller: p, ringOf: map[uint64]*diskRing{}}
	d.workers.bell, d.workers.hasRings = bell, hasRings
	if err := p.endSleepOn(bell); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// endSleepOn adds a descriptor to the set, with no Socket and so with no Event.
func (p *poller) endSleepOn(fd int) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: int32(fd)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.set, unix.EPOLL_CTL_ADD, fd, &event))
}

// addToRing reports whether the ring of a job's disk has taken it.
func (d *device) addToRing(job *disk.Job) bool {
	r, known := d.ringOf[job.File.ID.Device]
	if !known && d.workers.hasRings && len(d.ringOf) < maxDiskRings {
		r = d.openRing()
		d.ringOf[job.File.ID.Device] = r
	}
	if r == nil {
		return false
	}
	if job.File.Align > 0 {
		r.register(d.registered)
	}
	return r.add(job)
}

// openRing returns nil if it cannot: the workers can do without.
func (d *device) openRing() *diskRing {
	r, err := openDiskRing(d.workers.bell)
	if err != nil {
		return nil
	}
	if d.poller.endSleepOn(r.ring.Fd()) != nil {
		_ = r.close()
		return nil
	}
	d.rings = append(d.rings, r)
	return r
}

func (d *device) Start(jobs []*disk.Job) {
	for _, job := range jobs {
		if job.File.Align == 0 || job.Kind == disk.Sync || !d.addToRing(job) {
			d.plain = append(d.plain, job)
		}
	}
	d.handOver(false)
}

func (d *device) handOver(retried bool) {
	for _, r := range d.rings {
		r.submit()
	}
	d.workers.add(d.plain, retried)
	d.plain = d.plain[:0]
}

func (d *device) Ready() bool {
	return d.workers.ready.Load() || slices.ContainsFunc(d.rings, (*diskRing).ready)
}

// Reap passes a job that either side could not finish to the other.
func (d *device) Reap(over []*disk.Job) []*disk.Job {
	d.reaped = d.workers.reap(d.reaped[:0])
	for _, job := range d.reaped {
		if !errors.Is(job.Err, errNotCached) {
			over = append(over, job)
		} else if job.Err = nil; !d.addToRing(job) {
			d.plain = append(d.plain, job)
		}
	}
	for _, r := range d.rings {
		over, d.plain = r.reap(over, d.plain)
	}
	d.handOver(true)
	return over
}

func (d *device) Registered() []byte {
	if d.workers.hasRings && d.mapping == nil {
		d.registered, d.mapping, _ = mem.MapHuge() // without it, chunks lie in the heap
	}
	return d.registered
}

func (d *device) Close() (err error) {
	d.workers.all.Wait()
	d.closePipes()
	for _, r := range d.rings {
		err = errors.Join(err, r.close())
	}
	return errors.Join(err, mem.Unmap(d.mapping), unix.Close(d.workers.bell))
}
