package fabric

import "github.com/ringfab/ringfab/internal/engine"

// OpenOn returns a domain on an engine of the test's own.
func OpenOn(config Config, e engine.Engine) *Domain {
	return newDomain(config, e, DomainInfo{}, systemTime{})
}

// OpenSimulated is OpenOn with a time of the test's own too.
func OpenSimulated(config Config, e engine.Engine, source timeSource) *Domain {
	return newDomain(config, e, DomainInfo{}, source)
}

// Records returns how many records of operations have ever been taken, and how many are out now.
func (d *Domain) Records() (taken, out uint64) {
	d.driver.Lock()
	defer d.driver.Unlock()
	return d.pool.Taken, d.pool.Taken - d.pool.Returned
}

// Reserved returns how many slots posts have taken.
func (q *CQ) Reserved() int {
	q.domain.driver.Lock()
	defer q.domain.driver.Unlock()
	return q.queue.Reserved()
}

// Audit checks the receive queue's account of what it holds.
func (r *receiver) Audit() error {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	return r.base.Queue.Audit()
}

// Credit returns what this end has spent, and what it thinks that its peer has.
func (e *Endpoint) Credit() (spent, spentByPeer int) {
	e.domain.driver.Lock()
	defer e.domain.driver.Unlock()
	return e.core.Conn.Link.Messages().Credit()
}

// CancelRecv is Cancel that leaves sends alone.
func (r *RDM) CancelRecv(id uint64) bool {
	r.domain.driver.Lock()
	defer r.domain.driver.Unlock()
	return r.core.CancelRecv(id)
}

// Freeze holds the domain's lock.
func (d *Domain) Freeze() (thaw func()) {
	d.driver.Lock()
	return d.driver.Unlock
}
