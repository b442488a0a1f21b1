package disk

import (
	"errors"
	"os"

	"github.com/ringfab/ringfab/internal/list"
)

// Epoch counts the syncs of a file that have failed.
//
// The kernel reports a failure once, and then takes the pages for clean. They may be those of any write that
// had begun by then, even one that waits for the next sync, which would succeed.
type Epoch uint64

// Epoch is to be noted before a write begins that a sync will follow.
func (h *Handle) Epoch() Epoch { return h.inode.epoch }

// syncs are an inode's. One runs at a time, and covers all that were asked for before it began.
type syncs struct {
	covered, next list.List[Chunk]
	epoch         Epoch
	failure       error // that began it
}

func (n *inode) addSync(c *Chunk) {
	if c.waitIn(&n.next); n.covered.Len() == 0 {
		n.beginSync()
	}
}

func (n *inode) beginSync() {
	for n.next.Len() > 0 {
		c := n.next.Head().leaveQueue()
		c.become(running)
		c.waitIn(&n.covered)
	}
	if c := n.covered.Head(); c != nil {
		n.disk.starting = append(n.disk.starting, &c.job)
	}
}

// synced follows the job of the first that is covered.
func (n *inode) synced(err error) {
	if errors.Is(err, os.ErrClosed) { // the others may have come through another open of the file
		n.endSync(err)
		n.beginSync()
		return
	}
	if err != nil {
		n.epoch, n.failure = n.epoch+1, err
	}
	for n.covered.Len() > 0 {
		if n.covered.Head().epoch == n.epoch {
			n.endSync(nil)
		} else {
			n.endSync(n.failure)
		}
	}
	n.beginSync()
}

func (n *inode) endSync(err error) {
	n.covered.Head().leaveQueue().finish(err)
	n.callNext()
}
