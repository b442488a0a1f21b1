package cq

import (
	"slices"
	"testing"

	"github.com/ringfab/ringfab/op"
)

type peer struct {
	Producer
	resumes int
}

func (p *peer) Resume() { p.resumes++ }

// try offers a frame that causes an entry.
func (p *peer) try(c *CQ) bool {
	p.Stream = p
	admitted := c.Admit(&p.Producer, false)
	if admitted {
		c.Report(op.Completion{})
	}
	p.Tried(!admitted)
	return admitted
}

// crowded returns a CQ that peers have filled, and n more that wait for it.
func crowded(t *testing.T, size, n int) (*CQ, []peer) {
	t.Helper()
	c, peers := &CQ{Size: size}, make([]peer, n)
	for range size {
		c.Report(op.Completion{})
	}
	for i := range peers {
		if peers[i].try(c) {
			t.Fatal("a full CQ admits a peer")
		}
	}
	return c, peers
}

func wantResumes(t *testing.T, peers []peer, want ...int) {
	t.Helper()
	var got []int
	for i := range peers {
		got = append(got, peers[i].resumes)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("resumes %v, want %v", got, want)
	}
}

func TestPeersAndPostsHaveSeparateAllowances(t *testing.T) {
	c, peers := &CQ{Size: 2}, make([]peer, 1)
	q, p := &Quota{CQ: c, Depth: 8, Total: new(int)}, &peers[0]
	q.ReserveAndCommit()
	q.ReserveAndCommit()
	if got := []bool{p.try(c), p.try(c), p.try(c)}; !slices.Equal(got, []bool{true, true, false}) {
		t.Fatalf("beside a full share of posts, a peer's tries gave %v", got)
	}
	read(c, 2) // the posts' entries
	wantFree(t, q, 2)
	wantResumes(t, peers, 0)
	q.ReserveAndCommit()
	read(c, 1) // the peer's
	wantFree(t, q, 1)
	wantResumes(t, peers, 1)
	if n := len(read(c, 8)); n != 2 || c.Reserved() != 0 {
		t.Errorf("read %d entries, leaving %d slots reserved", n, c.Reserved())
	}
}

func TestReadResumesOneProducerForEachEntry(t *testing.T) {
	c, peers := crowded(t, 4, 4)
	peers[0].try(c) // an early retry keeps its place
	read(c, 2)
	wantResumes(t, peers, 1, 1, 0, 0)
	read(c, 1)
	wantResumes(t, peers, 1, 1, 1, 0)
}

func TestUnusedTurnPassesOn(t *testing.T) {
	for name, waste := range map[string]func(*peer){
		"its frame needs no entry": func(p *peer) { p.Tried(false) },
		"it pauses for other ends": func(p *peer) { p.Tried(true) },
		"its connection ends":      func(p *peer) { p.Leave() },
		"it waits for another CQ":  func(p *peer) { p.try(&CQ{}) },
	} {
		t.Run(name, func(t *testing.T) {
			c, peers := crowded(t, 1, 3)
			read(c, 1)
			waste(&peers[0])
			wantResumes(t, peers, 1, 1, 0)
			waste(&peers[0]) // it had only the one turn
			wantResumes(t, peers, 1, 1, 0)
		})
	}
}

func TestProducerThatLeftIsNotResumed(t *testing.T) {
	c, peers := crowded(t, 1, 2)
	peers[0].Leave()
	read(c, 1)
	wantResumes(t, peers, 0, 1)
}

func TestHungUpPeerMayOverfillWithinBounds(t *testing.T) {
	c, _ := crowded(t, 1, 0)
	var p Producer
	for c.Len() <= 2*hangUpAllowance && c.Admit(&p, true) {
		c.Report(op.Completion{})
	}
	if want := c.Size + hangUpAllowance; c.Len() != want {
		t.Errorf("%d entries, want %d", c.Len(), want)
	}
}

func TestCloseResumesAllAndDropsTheirEntries(t *testing.T) {
	c, peers := crowded(t, 1, 3)
	c.Close()
	wantResumes(t, peers, 1, 1, 1)
	if admitted := peers[0].try(c); !admitted || c.Len() != 1 {
		t.Errorf("admitted: %v, with %d entries", admitted, c.Len())
	}
}

func TestProducersThatAlwaysHaveMoreShareTheRoom(t *testing.T) {
	for _, batch := range []int{1, 2, 4} {
		const reads = 120
		c, peers := crowded(t, 4, 6)
		entries, tried := make([]int, len(peers)), make([]int, len(peers))
		for range reads {
			read(c, batch)
			for i := range peers {
				for p := &peers[i]; tried[i] < p.resumes; tried[i]++ {
					for c.Admit(&p.Producer, false) { // a frame begins, and only then ends
						p.Tried(false)
						c.Report(op.Completion{})
						entries[i]++
					}
					p.Tried(true)
				}
			}
		}
		if slices.Min(entries) < slices.Max(entries)/2 || c.Len() > c.Size+len(peers) {
			t.Errorf("reading %d at a time, they got %v entries, and %d are unread", batch, entries, c.Len())
		}
	}
}
