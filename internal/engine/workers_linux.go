package engine

import (
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/mem"
)

// maxWorkers bounds the threads that a domain's files can block.
const maxWorkers = 256

// errNotCached hands back a read that would have waited.
var errNotCached = errors.New("not in the page cache")

// workers do jobs with ordinary system calls. Before a worker begins one, it makes sure that another is on
// its way for the next. So quick jobs are done by few, and slow ones by many.
type workers struct {
	bell     int  // an eventfd, rung when ready turns true
	hasRings bool // which wait for reads more cheaply
	ready    atomic.Bool
	all      sync.WaitGroup

	mu       sync.Mutex
	queue    mem.FIFO[errand]
	over     []*disk.Job
	count    int
	starting bool
}

type errand struct {
	*disk.Job
	mayWait bool
}

// add takes jobs, of which the ring may have had its chance already.
func (w *workers) add(jobs []*disk.Job, retried bool) {
	if len(jobs) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, job := range jobs {
		*w.queue.Push() = errand{job, retried || !w.hasRings || job.File.Align > 0}
	}
	w.recruit()
}

func (w *workers) recruit() {
	if w.queue.Len() > 0 && !w.starting && w.count < maxWorkers {
		w.starting = true
		w.count++
		w.all.Add(1)
		go w.work()
	}
}

func (w *workers) work() {
	defer w.all.Done()
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.starting = false; w.queue.Len() > 0; {
		e := *w.queue.Head()
		w.queue.Pop()
		w.recruit()
		w.mu.Unlock()
		e.Err = withFD(e.File.Raw, e.do)
		w.mu.Lock()
		if w.over = append(w.over, e.Job); !w.ready.Swap(true) {
			ringBell(w.bell)
		}
	}
	w.count--
}

func (w *workers) reap(over []*disk.Job) []*disk.Job {
	if !w.ready.Load() {
		return over
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ready.Store(false)
	over, w.over = append(over, w.over...), w.over[:0]
	return over
}

func (e errand) do(fd int) error {
	switch e.Kind {
	case disk.Sync:
		_, err := restarting(func() (int, error) { return 0, unix.Fdatasync(fd) })
		return err
	case disk.Splice:
		return e.repeat(func(done int, offset int64) (int, error) {
			n, err := unix.Splice(fd, &offset, e.Pipe.In, nil, e.Need-done, unix.SPLICE_F_NONBLOCK)
			return int(n), err
		})
	case disk.Write:
		if hasShrunk(fd, e.File, e.Offset+int64(e.Need)) {
			return disk.ErrShort
		}
		return e.repeat(func(done int, offset int64) (int, error) { return unix.Pwrite(fd, e.Buf[done:], offset) })
	}
	if !e.mayWait {
		switch n, err := unix.Preadv2(fd, [][]byte{e.Buf}, e.Offset, unix.RWF_NOWAIT); {
		case n >= e.Need:
			return nil
		case !errors.Is(err, unix.EOPNOTSUPP):
			return errNotCached
		}
	}
	return e.repeat(func(done int, offset int64) (int, error) {
		if !e.File.Aligned(offset, 0) { // the last call stopped at the file's end
			return 0, nil
		}
		return unix.Pread(fd, e.Buf[done:], offset)
	})
}

// repeat makes a call until all that is needed has moved.
func (e errand) repeat(call func(done int, offset int64) (int, error)) error {
	for done := 0; done < e.Need; {
		n, err := restarting(func() (int, error) { return call(done, e.Offset+int64(done)) })
		if err != nil {
			return err
		}
		if n == 0 {
			return disk.ErrShort
		}
		done += n
	}
	return nil
}

func restarting(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

// hasShrunk reports whether a file no longer has bytes before end that it once had. A write would bring them back unnoticed.
func hasShrunk(fd int, file *disk.File, end int64) bool {
	var stat unix.Stat_t
	return !file.IsDevice && unix.Fstat(fd, &stat) == nil && stat.Size < min(end, file.Size)
}
