package xfer

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

var (
	errNoCQ = fmt.Errorf("%w: a post needs a CQ in the configuration", op.ErrInvalid)
	// ErrCQClosed reports the use of a CQ after its Close.
	ErrCQClosed = fmt.Errorf("CQ %w", op.ErrClosed)
)

// Account bounds the operations of one send or receive queue.
type Account struct {
	CQ      *CQ // nil if only blocking calls are made
	Depth   int
	Pending int
	Space   progress.Signal
}

// Free returns how many posts would be admitted now.
func (a *Account) Free() int {
	free := a.Depth - a.Pending
	if a.CQ != nil {
		free = min(free, a.CQ.Size-a.CQ.reserved)
	}
	return max(free, 0)
}

// Admit charges o to the account. A blocking call is always admitted: it waits
// in the queue, and its goroutine is its bound.
func (a *Account) Admit(o *Op, ledger *Ledger) error {
	if !o.Blocking {
		if !a.Admits() {
			return a.refuse(ledger)
		}
		a.CQ.reserved++
	}
	a.Pending++
	o.Account, o.Ledger = a, ledger
	return nil
}

// Admits reports whether a post would be admitted now.
func (a *Account) Admits() bool {
	return a.Pending < a.Depth && a.CQ != nil && a.CQ.reserved < a.CQ.Size && !a.CQ.Closed
}

func (a *Account) refuse(ledger *Ledger) error {
	switch {
	case a.CQ == nil:
		return errNoCQ
	case a.CQ.Closed:
		return ErrCQClosed
	}
	ledger.Count(QueueFull)
	return op.ErrQueueFull
}

// Charge admits a post that Admits has allowed, and that has no Op.
func (a *Account) Charge() {
	a.Pending++
	a.CQ.reserved++
}

// Discharge ends such a post, and returns its completion to be filled in.
func (a *Account) Discharge() *op.Completion {
	a.Pending--
	return a.CQ.push()
}

// Complete is Charge and Discharge in one.
func (a *Account) Complete() *op.Completion {
	a.CQ.reserved++
	return a.CQ.push()
}

// What a Ledger counts, beyond the kinds of completion.
const (
	RemoteRead = op.Refusal + 1 + iota
	RemoteAtomic
	Failure
	QueueFull
	CreditStall
	RecvStall
	ZeroCopy
	tallyKinds
)

// Tally counts operations and their bytes, by kind.
type Tally [tallyKinds]struct{ Count, Bytes uint64 }

// Add adds another tally to t.
func (t *Tally) Add(other *Tally) {
	for kind := range t {
		t[kind].Count += other[kind].Count
		t[kind].Bytes += other[kind].Bytes
	}
}

// Counter counts outcomes for those who wait on them.
type Counter struct {
	Succeeded, Failed uint64
	Changed           progress.Signal
}

// Ledger is where one endpoint's operations are counted.
type Ledger struct {
	Tally    Tally
	Total    *Tally // its domain's, once it has retired
	Counters [Failure]*Counter
	Observed bool // it has either of those
}

// Count notes an occurrence that is not an operation.
func (l *Ledger) Count(kind op.Kind) { l.add(kind, 0) }

func (l *Ledger) add(kind op.Kind, bytes uint64) {
	l.Tally[kind].Count++
	l.Tally[kind].Bytes += bytes
	if l.Total != nil {
		l.Total[kind].Count++
		l.Total[kind].Bytes += bytes
	}
}

// Retire adds the ledger to a total, now and from now on. Until then, whoever
// wants the total must add the ledger to it.
func (l *Ledger) Retire(total *Tally) {
	if l.Total == nil {
		l.Total, l.Observed = total, true
		total.Add(&l.Tally)
	}
}

// Succeed is Record for a success, and quicker when nothing else observes it.
func (l *Ledger) Succeed(kind op.Kind, bytes int) {
	if l.Observed {
		l.Record(kind, bytes, nil)
		return
	}
	t := &l.Tally[kind]
	t.Count++
	t.Bytes += uint64(bytes)
}

// Record notes an operation's outcome.
func (l *Ledger) Record(kind op.Kind, bytes int, err error) {
	if err == nil {
		l.add(kind, uint64(bytes))
	} else {
		l.add(Failure, 0)
	}
	if c := l.Counters[kind]; c != nil {
		if err == nil {
			c.Succeeded++
		} else {
			c.Failed++
		}
		c.Changed.Raise()
	}
}
