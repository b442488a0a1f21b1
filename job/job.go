// Package job starts a program as one rank of a parallel job, under MPICH's
// mpiexec or Slurm's srun --mpi=pmi2. It speaks the PMI-1 wire protocol, and needs
// no MPI library. Without a launcher, the program is a job of one rank.
//
// [Join] gives each rank an RDM that knows all the others. [Job.Exchange],
// [Job.Barrier] and [Job.Shutdown] are collective: every rank calls them in the
// same order, one at a time. They have connections of their own, so the RDM and
// all its tags are the program's.
//
// If a rank dies or its context ends during a collective, that call and all later
// ones fail. The other ranks get [op.ErrReset], in an error that names the rank.
// docs/jobs.md is the manual.
package job

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/job/internal/pmi"
	"github.com/ringfab/ringfab/op"
)

// MaxValue is the most bytes that a rank can give to [Job.Exchange].
const MaxValue = 4 << 10

// nobody is in no address table. The zero Peer would not do, since it receives from anyone.
const nobody = ^op.Peer(0)

// Job is this process's part in a job. Any goroutine may call any method.
type Job struct {
	launcher *pmi.Client // nil without one
	tree     tree
	rdm      *fabric.RDM
	peers    []op.Peer // by rank
	ranks    map[op.Peer]int

	busy   sync.Mutex // held during a collective
	ended  error      // why there can be no more of them; under busy
	closed atomic.Bool
}

// Rank returns this process's number, from 0 to Size()-1.
func (j *Job) Rank() int { return j.tree.rank }

// Size returns the number of ranks.
func (j *Job) Size() int { return j.tree.size }

// RDM returns this rank's endpoint. It connects to another rank on first use.
func (j *Job) RDM() *fabric.RDM { return j.rdm }

// Peer returns the RDM's name for a rank, this one included. If there is no such
// rank, operations on the peer fail with [op.ErrUnknownPeer].
func (j *Job) Peer(rank int) op.Peer {
	if rank < 0 || rank >= len(j.peers) {
		return nobody
	}
	return j.peers[rank]
}

// RankOf returns the rank of a peer, such as the sender in a completion. It reports
// false for a peer from outside the job.
func (j *Job) RankOf(peer op.Peer) (int, bool) {
	rank, ok := j.ranks[peer]
	return rank, ok
}

// Exchange gives value to every rank, and returns the values of all, by rank. They may
// differ in length, and are the caller's. It does not keep value. One of over
// [MaxValue] bytes is refused at once, and the call does not count.
func (j *Job) Exchange(ctx context.Context, value []byte) (values [][]byte, err error) {
	if len(value) > MaxValue {
		return nil, fmt.Errorf("job: %v: %w: a value of %d bytes, at most %d allowed", exchange, op.ErrInvalid, len(value), MaxValue)
	}
	err = j.collective(exchange, func() error {
		values, err = j.tree.allGather(ctx, value)
		return err
	})
	return values, err
}

// Barrier returns once every rank has called it. It does not wait for transfers: a rank
// that must know that its sends have arrived calls [fabric.RDM.Flush] first.
func (j *Job) Barrier(ctx context.Context) error {
	return j.collective(barrier, func() error { return j.tree.barrier(ctx, barrier) })
}

// Shutdown is the orderly end. It waits until this rank's transfers have arrived and
// every rank has called it, and serves the others meanwhile. Then it shuts the RDM down,
// and tells the launcher that the process may exit. Call Close afterwards.
func (j *Job) Shutdown(ctx context.Context) error {
	return j.collective(shutdown, func() error {
		if err := j.flush(ctx); err != nil {
			return err
		}
		if err := j.tree.barrier(ctx, shutdown); err != nil {
			return err
		}
		if err := errors.Join(j.tree.shutdown(ctx), j.rdm.Shutdown(ctx)); err != nil {
			return err
		}
		j.ended = op.ErrShutdown
		if j.launcher == nil {
			return nil
		}
		return j.launcher.Finalize(ctx)
	})
}

// flush must precede the last barrier, after which a rank accepts no more connections.
func (j *Job) flush(ctx context.Context) error {
	for rank, peer := range j.peers {
		if health := j.rdm.Link(peer).Health(); !health.Connected && health.Pending == 0 {
			continue // a flush would connect
		}
		if err := j.rdm.Flush(ctx, peer); err != nil {
			return fmt.Errorf("finish the transfers to rank %d: %w", rank, err)
		}
	}
	return nil
}

// Close closes the RDM and the job's own connections, and waits for nobody. Unless
// Shutdown came first, the other ranks' collectives fail, and mpiexec ends the whole
// job when this process exits. The domain stays open.
func (j *Job) Close() (err error) {
	if j.closed.Swap(true) {
		return nil
	}
	j.tree.close()
	if j.rdm != nil {
		err = j.rdm.Close()
	}
	if j.launcher != nil {
		err = errors.Join(err, j.launcher.Close())
	}
	return err
}

func (j *Job) collective(k kind, run func() error) error {
	if !j.busy.TryLock() {
		return fmt.Errorf("job: %v: %w: another collective is under way", k, op.ErrInvalid)
	}
	defer j.busy.Unlock()
	err := j.ended
	if j.closed.Load() {
		err = op.ErrClosed
	}
	if err != nil {
		return fmt.Errorf("job: %v: %w", k, err)
	}
	if err := run(); err != nil {
		j.ended = err
		j.tree.announce(err)
		return fmt.Errorf("job: %v: %w", k, err)
	}
	return nil
}
