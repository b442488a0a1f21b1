//go:build linux

package job

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// threeLevels is the fewest ranks of which one is not a child of rank 0.
const threeLevels = fanOut + 2

// useAndShutDown has each rank send to the next across the collectives, which must leave that message alone.
func useAndShutDown(ctx context.Context, j *Job) error {
	next, previous := (j.Rank()+1)%j.Size(), (j.Rank()+j.Size()-1)%j.Size()
	if err := j.RDM().SendMsg(ctx, j.Peer(next), msg.Send{Tag: uint64(exchange), Tagged: true}); err != nil {
		return err
	}
	values, err := j.Exchange(ctx, fmt.Append(nil, j.Rank()))
	if err != nil {
		return err
	}
	for rank := range j.Size() {
		if string(values[rank]) != fmt.Sprint(rank) {
			return fmt.Errorf("rank %d got the value %q of rank %d", j.Rank(), values[rank], rank)
		}
	}
	if err := j.Barrier(ctx); err != nil {
		return err
	}
	c, err := j.RDM().RecvMsg(ctx, msg.Recv{Ignore: ^uint64(0), Tagged: true})
	if sender, known := j.RankOf(c.Peer); err != nil || !known || sender != previous {
		return fmt.Errorf("rank %d got a message from rank %d (%t): %w", j.Rank(), sender, known, err)
	}
	return j.Shutdown(ctx)
}

func finish(t *testing.T, jobs []*Job) {
	t.Helper()
	succeed(t, together(jobs, func(j *Job) error { return useAndShutDown(t.Context(), j) })...)
}

func TestExchangeOfEveryLength(t *testing.T) {
	const size = chunkSize / MaxValue
	jobs := newLauncher(t, size).join(nil)
	for name, length := range map[string]func(rank int) int{
		"empty":           func(int) int { return 0 },
		"uneven":          func(rank int) int { return rank * rank },
		"exactly a chunk": func(int) int { return MaxValue - recordHeader },
		"the most":        func(int) int { return MaxValue },
	} {
		var want [][]byte
		for rank := range size {
			want = append(want, bytes.Repeat([]byte{byte(rank)}, length(rank)))
		}
		succeed(t, together(jobs, func(j *Job) error {
			got, err := j.Exchange(t.Context(), want[j.Rank()])
			if err == nil && !slices.EqualFunc(got, want, bytes.Equal) {
				return fmt.Errorf("%s: rank %d got other values", name, j.Rank())
			}
			return err
		})...)
	}
}

func TestBarrierWaitsForEveryRank(t *testing.T) {
	var entered atomic.Int64
	succeed(t, together(newLauncher(t, threeLevels).join(nil), func(j *Job) error {
		for round := int64(1); round <= 20; round++ {
			entered.Add(1)
			if err := j.Barrier(t.Context()); err != nil {
				return err
			}
			if n := entered.Load(); n < round*threeLevels {
				return fmt.Errorf("rank %d left barrier %d after %d entries", j.Rank(), round, n)
			}
		}
		return nil
	})...)
}

func TestRefusedCallsLeaveTheJobUsable(t *testing.T) {
	jobs := newLauncher(t, 2).join(nil)
	_, err := jobs[0].Exchange(t.Context(), make([]byte, MaxValue+1))
	fail(t, op.ErrInvalid, "4097 bytes", err)
	for _, rank := range []int{-1, 2} {
		_, err := jobs[0].RDM().RecvMsg(t.Context(), msg.Recv{From: jobs[0].Peer(rank)})
		fail(t, op.ErrUnknownPeer, "", err, jobs[0].RDM().Send(t.Context(), jobs[0].Peer(rank), nil))
	}

	// Of two barriers at once, one is refused, and the other waits for rank 1.
	results := make(chan error)
	for range 2 {
		go func() { results <- jobs[0].Barrier(t.Context()) }()
	}
	fail(t, op.ErrInvalid, "under way", <-results)
	succeed(t, jobs[1].Barrier(t.Context()), <-results)

	finish(t, jobs)
	fail(t, op.ErrShutdown, "", jobs[0].Barrier(t.Context()))
	succeed(t, jobs[0].Close(), jobs[0].Close())
	fail(t, op.ErrClosed, "", jobs[0].Barrier(t.Context()))
}

func TestShutdownLetsAPostToAnUnconnectedRankFinish(t *testing.T) {
	jobs := newLauncher(t, 2).join(func(_ int, dom *fabric.Domain, config *Config) {
		cq, err := dom.NewCQ(fabric.CQConfig{})
		succeed(t, err)
		config.RDM.CQ = cq
	})
	block := bytes.Repeat([]byte("ringfab!"), 1<<17)
	memory := make([]byte, len(block))
	region, err := jobs[0].tree.domain.Register(memory, mr.RemoteWrite)
	succeed(t, err)
	succeed(t, together(jobs, func(j *Job) (err error) {
		if j.Rank() == 1 {
			err = j.RDM().PostWrite(j.Peer(0), block, region.Remote(), 0)
		}
		return errors.Join(err, j.Shutdown(t.Context()))
	})...)
	succeed(t, region.Close())
	if !bytes.Equal(memory, block) {
		t.Error("the write did not land")
	}
}

func TestAllLearnWhichRankHasGone(t *testing.T) {
	for _, gone := range []int{0, 1, threeLevels - 1} {
		t.Run(fmt.Sprint("rank ", gone), func(t *testing.T) {
			l := newLauncher(t, threeLevels)
			jobs := l.join(nil)
			succeed(t, jobs[gone].Close())
			others, text := slices.Delete(jobs, gone, gone+1), fmt.Sprintf("rank %d has gone", gone)
			fail(t, op.ErrReset, text, together(others, func(j *Job) error { return j.Barrier(t.Context()) })...)
			fail(t, op.ErrReset, text, together(others, func(j *Job) error { return j.Shutdown(t.Context()) })...)
			if n := l.count("finalize"); n > 0 {
				t.Errorf("%d ranks told the launcher that all was well", n)
			}
		})
	}
}

func TestOneRanksContextEndsTheCollectiveForAll(t *testing.T) {
	jobs := newLauncher(t, 3).join(nil)
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	fail(t, context.DeadlineExceeded, "", jobs[0].Barrier(ctx))
	fail(t, op.ErrReset, "rank 0 gave up", together(jobs[1:], func(j *Job) error { return j.Barrier(t.Context()) })...)
}

func TestCloseEndsACollective(t *testing.T) {
	jobs := newLauncher(t, 2).join(nil)
	result := make(chan error)
	go func() { result <- jobs[1].Barrier(t.Context()) }()
	_, err := jobs[0].tree.children[0].recv(t.Context(), barrier, nil, 0) // it is in the barrier
	succeed(t, err, jobs[1].Close())
	fail(t, op.ErrClosed, "", <-result)
}

func TestCollectivesOutOfOrderFail(t *testing.T) {
	errs := together(newLauncher(t, 2).join(nil), func(j *Job) error {
		if j.Rank() == 0 {
			return j.Barrier(t.Context())
		}
		return j.Shutdown(t.Context())
	})
	const text = "rank 1 is in its shutdown, not its barrier"
	fail(t, op.ErrInvalid, text, errs[0])
	fail(t, op.ErrReset, text, errs[1])
}

func FuzzParseRecords(f *testing.F) {
	whole := appendRecord(appendRecord(nil, 1, []byte("one")), 0, nil)
	for n := range len(whole) + 1 {
		f.Add(whole[:n])
	}
	f.Add(appendRecord(whole, 1, nil))
	f.Add(appendRecord(nil, 2, nil))
	f.Fuzz(func(t *testing.T, p []byte) {
		values, err := parseRecords(p, 2)
		if err != nil {
			return
		}
		first, second := appendRecord(nil, 0, values[0]), appendRecord(nil, 1, values[1])
		if !bytes.Equal(p, slices.Concat(first, second)) && !bytes.Equal(p, slices.Concat(second, first)) {
			t.Errorf("%q gave %q", p, values)
		}
	})
}
