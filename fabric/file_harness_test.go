package fabric_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

const readWrite = mr.RemoteRead | mr.RemoteWrite

// fileIn returns the whole of a new file, opened with further flags.
func fileIn(t testing.TB, dir string, contents []byte, flags int) mr.FileRange {
	t.Helper()
	made := must(os.CreateTemp(dir, "file"))
	must(made.Write(contents))
	check(t, made.Close())
	return mr.FileRange{File: reopen(t, made.Name(), os.O_RDWR|flags), Len: int64(len(contents))}
}

func newFile(t testing.TB, contents []byte) mr.FileRange { return fileIn(t, t.TempDir(), contents, 0) }

func sparseFile(t testing.TB, size int64) mr.FileRange {
	file := newFile(t, nil)
	file.Len = size
	check(t, file.File.Truncate(size))
	return file
}

func reopen(t testing.TB, path string, flags int) *os.File {
	f := must(os.OpenFile(filepath.Clean(path), flags, 0))
	t.Cleanup(func() { f.Close() })
	return f
}

func within(r mr.FileRange, offset, n int) mr.FileRange {
	return mr.FileRange{File: r.File, Offset: r.Offset + int64(offset), Len: int64(n)}
}

func slice(r mr.Remote, offset, n int) mr.Remote { return must(r.Range(uint64(offset), uint64(n))) }

func (e *end) serve(file mr.FileRange) mr.Remote {
	return must(e.RegisterFile(file, readWrite, mr.Options{})).Remote()
}

func wantContents(t testing.TB, file mr.FileRange, want ...[]byte) {
	t.Helper()
	wantSame(t, must(os.ReadFile(file.File.Name())), bytes.Join(want, nil))
}

func wantSame(t testing.TB, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes that are not the %d wanted", len(got), len(want))
	}
}

func writeAt(level op.Level, p []byte, remote mr.Remote, id uint64) rma.Write {
	return rma.Write{Bufs: [][]byte{p}, Remotes: []mr.Remote{remote}, Level: level, ID: id}
}

// outcomes reads n completions, and returns their errors by id.
func outcomes(t testing.TB, cq *fabric.CQ, n int) map[uint64]error {
	t.Helper()
	errs := map[uint64]error{}
	for range n {
		c := nextCompletion(t, cq)
		errs[c.ID] = c.Err
	}
	return errs
}

func expectAll(t testing.TB, cq *fabric.CQ, n int) {
	t.Helper()
	for _, err := range outcomes(t, cq, n) {
		check(t, err)
	}
}

// slowDisk is a real engine whose device gets some kinds of job only when the test says so.
type slowDisk struct {
	engine.Engine

	mu      sync.Mutex
	device  disk.Device
	slow    []disk.Kind
	held    []*disk.Job
	started map[disk.Kind]int
}

// newSlowEnd is newEnd on such an engine.
func newSlowEnd(t testing.TB, config fabric.Config, slow ...disk.Kind) (*end, *slowDisk) {
	s := &slowDisk{Engine: watchEngine(config.Engine).Engine, slow: slow, started: map[disk.Kind]int{}}
	e := &end{domain: fabric.OpenOn(config, s)}
	t.Cleanup(func() {
		s.release()
		check(t, e.domain.Close())
	})
	e.cq, e.eq = must(e.domain.NewCQ(fabric.CQConfig{})), must(e.domain.NewEQ())
	e.config.CQ, e.config.EQ = e.cq, e.eq
	return e, s
}

// newSlowPair returns connected ends, of which the second has the slow disk.
func newSlowPair(t testing.TB, config fabric.Config, adjust func(*fabric.EndpointConfig), slow ...disk.Kind) (other, e *end, s *slowDisk) {
	other = newEnd(t, config)
	e, s = newSlowEnd(t, config, slow...)
	adjust(&other.config)
	adjust(&e.config)
	connectEnds(t, other, e)
	return other, e, s
}

func asIs(*fabric.EndpointConfig) {}

func (s *slowDisk) OpenDevice() (disk.Device, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.device = must(s.Engine.OpenDevice())
	return slowDevice{s.device, s}, nil
}

func (s *slowDisk) awaitHeld(t testing.TB, jobs int) {
	t.Helper()
	eventually(t, "the disk has its jobs", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.held) >= jobs
	})
}

func (s *slowDisk) count(kind disk.Kind) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.started[kind]
}

func (s *slowDisk) holdNoMore() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slow = nil
}

// release lets the held jobs go, and from now on holds only these kinds.
func (s *slowDisk) release(slow ...disk.Kind) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slow = slow; len(s.held) > 0 {
		s.device.Start(s.held)
		s.held = nil
	}
}

type slowDevice struct {
	disk.Device
	*slowDisk
}

func (d slowDevice) Close() error { return d.Device.Close() }

func (d slowDevice) Start(jobs []*disk.Job) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, job := range jobs {
		if d.started[job.Kind]++; slices.Contains(d.slow, job.Kind) {
			d.held = append(d.held, job)
		} else {
			d.Device.Start([]*disk.Job{job})
		}
	}
}

func (d slowDevice) Ready() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.Device.Ready()
}

func (d slowDevice) Registered() []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.Device.Registered()
}

func (d slowDevice) Reap(over []*disk.Job) []*disk.Job {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.Device.Reap(over)
}
