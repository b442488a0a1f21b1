package xfer

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

var (
	errNoCQ     = fmt.Errorf("%w: a post needs a CQ in the configuration", op.ErrInvalid)
	errCQClosed = fmt.Errorf("CQ %w", op.ErrClosed)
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
		free = min(free, a.CQ.size-a.CQ.reserved)
	}
	return max(free, 0)
}

// Admit charges o to the account. A blocking call is always admitted: it waits
// in the queue, and its goroutine is its bound.
func (a *Account) Admit(o *Op, ledger *Ledger) error {
	if !o.Blocking {
		switch cq := a.CQ; {
		case cq == nil:
			return errNoCQ
		case cq.Closed:
			return errCQClosed
		case a.Pending >= a.Depth || cq.reserved >= cq.size:
			ledger.Count(QueueFull)
			return op.ErrQueueFull
		}
		a.CQ.reserved++
	}
	a.Pending++
	o.Account, o.Ledger = a, ledger
	return nil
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

// Counter counts outcomes for those who wait on them.
type Counter struct {
	Succeeded, Failed uint64
	Changed           progress.Signal
}

// Ledger is where one endpoint's operations are counted.
type Ledger struct {
	Tally    Tally
	Total    *Tally // the domain's
	Counters [Failure]*Counter
}

// Count notes an occurrence that is not an operation.
func (l *Ledger) Count(kind op.Kind) { l.add(kind, 0) }

func (l *Ledger) add(kind op.Kind, bytes uint64) {
	own, total := &l.Tally[kind], &l.Total[kind]
	own.Count++
	own.Bytes += bytes
	total.Count++
	total.Bytes += bytes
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
