package engine

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/ring"
)

// diskRing reads and writes the files of one disk. Submitting can wait for a disk, and the kernel completes a request
// on the thread that submitted it, so a thread that runs nothing else does that. Whoever drives
// the domain reaps.
type diskRing struct {
	ring    *ring.Ring
	entries int // of its submission queue
	bell    int

	registered bool
	jobs       []*disk.Job
	free       []uint64 // places in jobs, which are the requests' user data
	added      []diskRequest
	cqes       []ring.CQE // reaped, and not yet looked at

	mu          sync.Mutex
	asked       []diskRequest
	unpinned    []byte     // for the thread to register
	returned    []ring.CQE // for requests that the thread has not submitted
	hasReturned atomic.Bool

	wake, done chan struct{}

	// The thread's own.
	pins     pinTable
	prepared []uint64
	broken   bool
}

// diskRequest is the thread's copy of a job. The race detector could not see that a CQE follows its use.
type diskRequest struct {
	disk.Job
	place uint64
}

func openDiskRing(bell int) (*diskRing, error) {
	r, entries, err := newRing()
	if err != nil {
		return nil, err
	}
	d := &diskRing{ring: r, entries: entries, bell: bell, wake: make(chan struct{}, 1), done: make(chan struct{})}
	d.jobs = make([]*disk.Job, entries*cqesPerSQE/2)
	d.cqes = make([]ring.CQE, 0, len(d.jobs))
	for place := range d.jobs {
		d.free = append(d.free, uint64(place))
	}
	go d.serve()
	return d, nil
}

// register leaves memory to the thread, since that call waits while a submit does. Only the first call counts.
func (d *diskRing) register(memory []byte) {
	if d.registered {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.registered, d.unpinned = true, memory
}

func (d *diskRing) close() error {
	close(d.wake)
	<-d.done
	d.pins.close()
	return d.ring.Close()
}

// add reports whether it has taken a job, for the next submit.
func (d *diskRing) add(job *disk.Job) bool {
	if len(d.free) == 0 {
		return false
	}
	place := d.free[len(d.free)-1]
	d.free, d.jobs[place] = d.free[:len(d.free)-1], job
	d.added = append(d.added, diskRequest{Job: *job, place: place})
	return true
}

func (d *diskRing) submit() {
	if len(d.added) == 0 {
		return
	}
	d.mu.Lock()
	d.asked, d.added = append(d.asked, d.added...), d.added[:0]
	d.mu.Unlock()
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

func (d *diskRing) ready() bool {
	d.cqes = d.cqes[:len(d.cqes)+d.ring.Reap(d.cqes[len(d.cqes):cap(d.cqes)])]
	return len(d.cqes) > 0 || d.hasReturned.Load()
}

// reap appends each job that has come back to those that are over, or to those that a worker must do anew.
func (d *diskRing) reap(over, again []*disk.Job) (_, _ []*disk.Job) {
	if !d.ready() {
		return over, again
	}
	if d.hasReturned.Swap(false) {
		d.mu.Lock()
		d.cqes, d.returned = append(d.cqes, d.returned...), nil
		d.mu.Unlock()
	}
	for _, cqe := range d.cqes {
		job := d.jobs[cqe.UserData]
		d.jobs[cqe.UserData], d.free = nil, append(d.free, cqe.UserData)
		switch errno := unix.Errno(-cqe.Res); {
		case int(cqe.Res) >= job.Need:
			over = append(over, job)
		case cqe.Res >= 0 || isTemporary(errno) || errno == unix.ECANCELED || errno == unix.EOPNOTSUPP:
			again = append(again, job)
		default:
			job.Err, over = errno, append(over, job)
		}
	}
	d.cqes = d.cqes[:0]
	return over, again
}

// serve is the thread.
func (d *diskRing) serve() {
	defer close(d.done)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	d.broken = d.ring.LimitFileWorkers(maxWorkers) != nil // or else one file that hangs could take them all
	var requests []diskRequest
	for range d.wake {
		d.mu.Lock()
		requests, d.asked = d.asked, requests[:0]
		unpinned := d.unpinned
		d.unpinned = nil
		d.mu.Unlock()
		if unpinned != nil {
			d.pins.open(d.ring, unpinned)
		}
		for batch := range slices.Chunk(requests, d.entries) {
			d.prepareAndEnter(batch)
		}
		clear(requests)
	}
}

// prepareAndEnter recurses for each file, so that all of their descriptors stay valid until the kernel has looked them up.
func (d *diskRing) prepareAndEnter(requests []diskRequest) {
	if len(requests) == 0 {
		d.enter()
		return
	}
	n := 1
	for n < len(requests) && requests[n].File == requests[0].File {
		n++
	}
	err := withFD(requests[0].File.Raw, func(fd int) error {
		for i := range requests[:n] {
			d.prepare(fd, &requests[i])
		}
		d.prepareAndEnter(requests[n:])
		return nil
	})
	if err != nil {
		for _, r := range requests[:n] {
			d.giveBack(r.place)
		}
		d.prepareAndEnter(requests[n:])
	}
}

func (d *diskRing) prepare(fd int, r *diskRequest) {
	writes := r.Kind == disk.Write
	if d.broken || (writes && hasShrunk(fd, r.File, r.Offset+int64(r.Need))) {
		d.giveBack(r.place)
		return
	}
	sqe := d.ring.NextSQE(r.place)
	d.prepared = append(d.prepared, r.place)
	switch slot, fixed := d.pins.find(r.Buf); {
	case fixed && writes:
		sqe.WriteFixed(fd, r.Buf, slot, 0)
	case fixed:
		sqe.ReadFixed(fd, r.Buf, slot, 0)
	case writes:
		sqe.Write(fd, r.Buf, 0)
	default:
		sqe.Read(fd, r.Buf, 0)
	}
	sqe.At(r.Offset)
}

// enter submits all that is prepared. If the kernel refuses, the ring takes no more, so none of it runs later.
func (d *diskRing) enter() {
	var deadline time.Time
	for !d.broken && d.ring.Unsubmitted() > 0 {
		if err := d.ring.SubmitPreemptible(); err != nil {
			if deadline.IsZero() {
				deadline = time.Now().Add(maxRefusal)
			}
			d.broken = !isTemporary(err) || time.Now().After(deadline)
		}
	}
	for _, place := range d.prepared[max(len(d.prepared)-d.ring.Unsubmitted(), 0):] {
		d.giveBack(place)
	}
	d.prepared = d.prepared[:0]
}

// giveBack leaves a request to a worker, who finds out what is wrong with it.
func (d *diskRing) giveBack(place uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.returned = append(d.returned, ring.CQE{UserData: place, Res: -int32(unix.EAGAIN)})
	d.hasReturned.Store(true)
	ringBell(d.bell)
}
