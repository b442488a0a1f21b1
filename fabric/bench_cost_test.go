package fabric_test

import (
	"cmp"
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// A costJob sets up n items, and returns the work that is timed.
type costJob func(t testing.TB, n int) (work func())

// BenchmarkCost does each job at two sizes. One whose cost is linear has the same
// ns/item at both. -benchtime 1x is enough to see that.
func BenchmarkCost(b *testing.B) {
	for _, job := range []struct {
		name  string
		setUp costJob
	}{
		{"cancel-recv-untagged-in-order", costCancelRecvs(false, ascendingIDs)},
		{"cancel-recv-untagged-reversed", costCancelRecvs(false, descendingIDs)},
		{"cancel-recv-tagged-in-order", costCancelRecvs(true, ascendingIDs)},
		{"cancel-recv-tagged-reversed", costCancelRecvs(true, descendingIDs)},
		{"cancel-send-in-order", costCancelSends(ascendingIDs)},
		{"cancel-send-reversed", costCancelSends(descendingIDs)},
		{"held-tag-in-order", costHeldTags(ascendingIDs)},
		{"held-tag-reversed", costHeldTags(descendingIDs)},
		{"held-tag-shuffled", costHeldTags(shuffledIDs)},
		{"held-directed-exact", costHeldDirected(0)},
		{"held-directed-masked", costHeldDirected(0xff)},
		{"counter-waiters", costCounterWaiters},
		{"end-shared-queue", costEndSharing},
		{"end-rdm", costEndRDMPeers},
		{"rdm-cancel", costRDMCancel},
		{"rdm-shutdown", costRDMShutdown},
		{"full-shared-queue", costFullRecvQueue},
		{"full-cq", costFullCQ},
		{"close-unread-events", costCloseWithEvents},
		{"domain-stats", costDomainStats},
		{"close-regions", costCloseRegions},
	} {
		b.Run(job.name, func(b *testing.B) {
			for _, n := range []int{1000, 10000} {
				b.Run(strconv.Itoa(n), func(b *testing.B) { reportCost(b, job.setUp, n) })
			}
		})
	}
}

// reportCost keeps its own clock. With b's stopped for the set-up, a second of
// work would mean thousands of set-ups.
func reportCost(b *testing.B, job costJob, n int) {
	var total time.Duration
	for b.Loop() {
		total += timeCost(b, job, n)
	}
	each := float64(total.Nanoseconds()) / float64(b.N)
	b.ReportMetric(each, "ns/op")
	b.ReportMetric(each/float64(n), "ns/item")
}

func timeCost(b *testing.B, job costJob, n int) time.Duration {
	t := &costIteration{TB: b}
	defer t.cleanUp()
	work := job(t, n)
	runtime.GC() // the set-up's garbage is not the work's
	start := time.Now()
	work()
	return time.Since(start)
}

// costIteration cleans up after one iteration, so that descriptors do not add up.
type costIteration struct {
	testing.TB
	cleanups []func()
}

func (t *costIteration) Cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

func (t *costIteration) cleanUp() {
	for _, f := range slices.Backward(t.cleanups) {
		f()
	}
}

func ascendingIDs(n int) []uint64 {
	ids := make([]uint64, n)
	for i := range ids {
		ids[i] = uint64(i)
	}
	return ids
}

func descendingIDs(n int) []uint64 {
	ids := ascendingIDs(n)
	slices.Reverse(ids)
	return ids
}

func shuffledIDs(n int) []uint64 {
	ids := ascendingIDs(n)
	rand.New(rand.NewPCG(1, 2)).Shuffle(n, func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	return ids
}

// sizedEnd is newEnd with room for so many posts.
func sizedEnd(t testing.TB, config fabric.Config, posts int) *end {
	e := newEnd(t, config)
	e.cq = must(e.domain.NewCQ(fabric.CQConfig{Size: posts}))
	e.config.CQ, e.config.SendDepth, e.config.RecvDepth = e.cq, posts, posts
	return e
}

func cancelEach(t testing.TB, e *end, ids []uint64) func() {
	return func() {
		for _, id := range ids {
			if !e.Cancel(id) {
				t.Fatalf("post %d was not pending", id)
			}
		}
	}
}

func costCancelRecvs(tagged bool, order func(int) []uint64) costJob {
	return func(t testing.TB, n int) func() {
		e := sizedEnd(t, fabric.Config{}, n)
		connectEnds(t, e, newEnd(t, fabric.Config{}))
		buf := make([]byte, 8)
		for id := range uint64(n) {
			if tagged {
				check(t, e.PostRecvMsg(msg.Recv{Bufs: [][]byte{buf}, ID: id, Tagged: true, Tag: id}))
			} else {
				check(t, e.PostRecv(buf, id))
			}
		}
		return cancelEach(t, e, order(n))
	}
}

func costCancelSends(order func(int) []uint64) costJob {
	return func(t testing.TB, n int) func() {
		sender, receiver := sizedEnd(t, fabric.Config{}, n+1), newEnd(t, fabric.Config{})
		receiver.config.Backlog = 16 << 10
		connectEnds(t, sender, receiver)
		// This one waits for a receive, and the rest wait behind it.
		buf := make([]byte, receiver.config.Backlog)
		check(t, sender.PostSend(buf, uint64(n)))
		for id := range uint64(n) {
			check(t, sender.PostSend(buf[:8], id))
		}
		return cancelEach(t, sender, order(n))
	}
}

func awaitHeldMessages(t testing.TB, d *fabric.Domain, n int) {
	eventually(t, "every message is held", func() bool { return d.Stats().HeldMessages == n })
}

func costHeldTags(order func(int) []uint64) costJob {
	return func(t testing.TB, n int) func() {
		sender, receiver := newPair(t, fabric.Config{})
		ctx, bufs, tags := bounded(t), [][]byte{make([]byte, 8)}, order(n)
		for tag := range uint64(n) {
			check(t, sender.SendMsg(ctx, msg.Send{Bufs: bufs, Tagged: true, Tag: tag}))
		}
		awaitHeldMessages(t, receiver.domain, n)
		return func() {
			for _, tag := range tags {
				must(receiver.RecvMsg(ctx, msg.Recv{Bufs: bufs, Tagged: true, Tag: tag}))
			}
		}
	}
}

// costHeldDirected gives all messages one tag, so that only their source tells them apart.
func costHeldDirected(ignore uint64) costJob {
	const peers, tag = 10, 1 << 8
	return func(t testing.TB, n int) func() {
		sender, receiver := newEnd(t, fabric.Config{}), newEnd(t, fabric.Config{})
		queue := must(receiver.domain.NewRecvQueue(fabric.RecvQueueConfig{}))
		receiver.config.RecvQueue = queue
		ctx, bufs := bounded(t), [][]byte{make([]byte, 8)}
		var sources []op.Peer
		for range peers {
			connectEnds(t, sender, receiver)
			sources = append(sources, receiver.Peer())
			for range n / peers {
				check(t, sender.SendMsg(ctx, msg.Send{Bufs: bufs, Tagged: true, Tag: tag}))
			}
			awaitHeldMessages(t, receiver.domain, len(sources)*(n/peers))
		}
		return func() {
			for _, from := range slices.Backward(sources) {
				for range n / peers {
					must(queue.RecvMsg(ctx, msg.Recv{Bufs: bufs, From: from, Tagged: true, Tag: tag, Ignore: ignore}))
				}
			}
		}
	}
}

// costCounterWaiters counts once for each round trip, which gives whoever is woken time to run.
func costCounterWaiters(t testing.TB, n int) func() {
	writer, target := newEnd(t, fabric.Config{}), newEnd(t, fabric.Config{})
	counter := target.domain.NewCounter()
	target.config.Counters.RemoteWrite = counter
	connectEnds(t, writer, target)
	remote := must(target.domain.Register(make([]byte, 8), mr.RemoteWrite)).Remote()

	// If every count wakes every waiter, this takes minutes.
	ctx, cancel := context.WithTimeout(context.Background(), 4*patience)
	t.Cleanup(cancel)
	buf, errs := make([]byte, 8), make([]error, n)
	var started, finished sync.WaitGroup
	started.Add(n)
	for i := range n {
		finished.Go(func() {
			started.Done()
			errs[i] = counter.Wait(ctx, uint64(i+1))
		})
	}
	started.Wait()
	return func() {
		for range n {
			if err := writer.Write(ctx, buf, remote); err != nil {
				t.Fatal(err)
			}
		}
		finished.Wait()
		check(t, cmp.Or(errs...))
	}
}
