package fabric

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/cq"
	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/endpoint"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/stream"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

const defaultZeroCopyFrom = 64 << 10

var errDomainClosed = fmt.Errorf("domain %w", op.ErrClosed)

// Config configures a [Domain]. The zero value works.
type Config struct {
	_ [0]func()

	// Engine is by default io_uring, or epoll where the system refuses that.
	// Naming one forbids the other.
	Engine Engine

	// ManualProgress keeps the domain's own goroutine from working unasked.
	// Then gathered posts leave, and peers are served, only during Poll, Wait, a
	// blocking call or [Domain.Progress].
	ManualProgress bool
	// Spin is how long a goroutine that waits keeps looking before it sleeps, or if
	// negative that it never does. By default it adapts: up to 100 µs while that
	// finds work, and not at all while it does not, other threads need the core, or a
	// disk is at work.
	Spin time.Duration

	// ZeroCopyFrom is the least size at which a buffer in a pinned region is sent
	// without a copy: 64 KiB by default, never if negative.
	ZeroCopyFrom int
	// BusyPoll, if positive, has the kernel poll the network card (NAPI) for that
	// long before a goroutine sleeps. Only traffic cuts that short, so keep it to microseconds.
	BusyPoll time.Duration

	// Logger hears of connections that begin and end, and at a limited rate of clients that
	// are refused, on a goroutine of its own. Transfers are never logged.
	Logger *slog.Logger
}

// Domain is one ring, with the endpoints, queues and regions that use it. It
// does its work under one lock, so to use several cores open several domains.
type Domain struct {
	driver *progress.Driver
	env    conn.Env
	pool   xfer.Pool
	manual bool
	info   DomainInfo
	log    *logger

	queues  xfer.RecvQueues
	regions xfer.Regions
	disk    *disk.Disk
	totals  cq.Totals
	cqs     map[*cq.CQ]struct{} // that are open
	members map[member]struct{}
	closed  bool
	failure error // why the engine can do no more
}

// member is something that closes with its domain.
type member interface {
	close()
	// fail ends its work, because the domain has failed.
	fail(cause error)
}

// endpointMember is a member that has operations.
type endpointMember interface{ endpoint() *endpoint.Base }

func (r *receiver) endpoint() *endpoint.Base { return r.base }

// Open returns a domain. Close it to free its ring and its goroutine. If the kernel
// later refuses the ring, everything in the domain ends with that error.
func Open(config Config) (*Domain, error) {
	e, info, err := openEngine(config)
	if err != nil {
		return nil, fmt.Errorf("ringfab: open a domain: %w", err)
	}
	return newDomain(config, e, info, systemTime{}), nil
}

func newDomain(config Config, e engine.Engine, info DomainInfo, source timeSource) *Domain {
	d := &Domain{manual: config.ManualProgress, info: info, regions: mr.NewTable(), members: map[member]struct{}{}, cqs: map[*cq.CQ]struct{}{}}
	clock := clock{source, d}
	mux := stream.NewMux(e, &d.pool.Bytes, stream.Options{
		Spinning:     config.Spin >= 0,
		ZeroCopyFrom: max(cmp.Or(config.ZeroCopyFrom, defaultZeroCopyFrom), 0),
		Clock:        clock,
		Aside:        clock.aside,
		Failed:       func(cause error) { clock.After(0, func() { d.fail(cause) }) }, // not in the middle of a call
	})
	d.queues, d.log = msg.NewQueues(&d.pool), newLogger(config.Logger, clock)
	d.env = conn.Env{Engine: e, Mux: mux, Pool: &d.pool, Memory: rma.NewMemory(d.regions), Clock: clock, Log: d.log, Visit: clock.visit}
	d.disk = d.env.Memory.Disk()
	if info.Fallback != nil {
		d.log.add(slog.LevelWarn, "io_uring is refused, so epoll serves", slog.Any("cause", info.Fallback))
	}
	d.driver = progress.Start(mux, config.Spin, config.ManualProgress)
	return d
}

// Close aborts everything in the domain and returns when all buffers are back,
// and the disks have finished what they had been given.
// Its CQs can still be read. A second Close does nothing.
//
// Streams of package netconn that have been closed first get to deliver what was
// written to them, for as long as their peers keep taking it.
func (d *Domain) Close() error {
	d.driver.Lock()
	d.linger()
	if d.closed {
		d.driver.Unlock()
		return nil
	}
	d.env.Mux.Flush()
	d.closed = true
	var cqs []member
	for m := range d.members {
		if _, isCQ := m.(*CQ); isCQ {
			cqs = append(cqs, m) // they close last, to take the others' completions
		} else {
			m.close()
		}
	}
	d.awaitStranded(func(*xfer.Op) bool { return true })
	d.awaitDisk(d.disk.Idle)
	for _, m := range cqs {
		m.close()
	}
	d.driver.Stop()
	d.env.Mux.Close()
	err := errors.Join(d.disk.Close(), d.env.Engine.Close())
	d.driver.Unlock()
	d.log.close()
	return err
}

// fail ends everything in the domain with the engine's error.
func (d *Domain) fail(cause error) {
	d.failure = cause
	d.log.add(slog.LevelError, "the domain has failed", slog.Any("cause", cause))
	for m := range d.members {
		m.fail(cause)
	}
	d.driver.RaiseAll()
}

// ended returns why the domain does no more work, or nil.
func (d *Domain) ended() error {
	if d.closed {
		return errDomainClosed
	}
	return d.failure
}

// Progress does whatever work is ready, without blocking. Like [CQ.Poll], it may
// then let other goroutines run. A domain with [Config.ManualProgress] needs it. On any
// other, it sends the posts that have gathered a little sooner.
func (d *Domain) Progress() {
	d.driver.LockLast()
	d.driver.Poll()
	d.driver.Unlock()
}

// locked runs f under the lock, unless the domain has ended.
func (d *Domain) locked(f func() error) error {
	d.driver.Lock()
	defer d.driver.Unlock()
	if err := d.ended(); err != nil {
		return err
	}
	return f()
}

// closeMember closes m, once. What has gathered gets one chance to leave.
func (d *Domain) closeMember(m member) {
	d.driver.Lock()
	defer d.driver.Unlock()
	if !d.closed && d.env.Mux.Gathering() {
		d.env.Mux.Flush()
	}
	m.close()
	if e, isEndpoint := m.(endpointMember); isEndpoint {
		d.awaitStranded(e.endpoint().Owns)
	}
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", op.ErrInvalid, fmt.Sprintf(format, args...))
}

// join makes m close with its domain.
func join[M member](d *Domain, m M) (joined M, err error) {
	err = d.locked(func() error {
		d.members[m], joined = struct{}{}, m
		return nil
	})
	return joined, err
}
