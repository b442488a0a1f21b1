package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/job"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

const wordSize = 8

// A tag says what a message is.
const (
	rowTag uint64 = iota
	partialTag
	totalTag
)

// team is this process's view of all the ranks.
type team struct {
	*job.Job
	cq   *fabric.CQ
	rows [2]struct{ out, in []byte } // for the neighbours above and below
}

// swapRows swaps edge rows with both neighbours at once, by posts. Messages from
// one peer keep their order, so every step can use the same tag.
func (t *team) swapRows(ctx context.Context, s *strip) (err error) {
	last := len(s.cells) - 1
	neighbours := [2]int{t.Rank() - 1, t.Rank() + 1}
	edges, halos := [2][]float64{s.cells[1], s.cells[last-1]}, [2][]float64{s.cells[0], s.cells[last]}
	pending := 0
	for side, rank := range neighbours {
		if rank < 0 || rank == t.Size() {
			continue
		}
		row, peer, id := &t.rows[side], t.Peer(rank), uint64(side)
		if row.out, err = binary.Append(row.out[:0], binary.LittleEndian, edges[side]); err != nil {
			return err
		}
		if row.in == nil {
			row.in = make([]byte, len(row.out))
		}
		if err := cmp.Or(
			t.RDM().PostRecvMsg(msg.Recv{Bufs: [][]byte{row.in}, ID: id, From: peer, Tag: rowTag, Tagged: true}),
			t.RDM().PostSendMsg(peer, msg.Send{Bufs: [][]byte{row.out}, ID: id, Tag: rowTag, Tagged: true}),
		); err != nil {
			return err
		}
		pending += 2
	}
	var completions [4]op.Completion
	for pending > 0 {
		n, err := t.cq.Wait(ctx, completions[:])
		if err != nil {
			return err
		}
		pending -= n
		for _, c := range completions[:n] {
			if c.Err == nil && c.Kind == op.Recv {
				_, c.Err = binary.Decode(t.rows[c.ID].in[:c.Len], binary.LittleEndian, halos[c.ID])
			}
			if c.Err != nil {
				return fmt.Errorf("%v with rank %d: %w", c.Kind, neighbours[c.ID], c.Err)
			}
		}
	}
	return nil
}

// allReduce combines every rank's value, and gives each the result. Partial
// results go up a binary tree, and the total comes down it.
func (t *team) allReduce(ctx context.Context, value uint64, combine func(a, b uint64) uint64) (total uint64, err error) {
	firstChild, endOfChildren := 2*t.Rank()+1, min(2*t.Rank()+3, t.Size())
	total = value
	for child := firstChild; child < endOfChildren; child++ {
		partial, err := t.recvWord(ctx, child, partialTag)
		if err != nil {
			return 0, err
		}
		total = combine(total, partial)
	}
	if parent := (t.Rank() - 1) / 2; t.Rank() > 0 {
		if err := t.sendWord(ctx, parent, partialTag, total); err != nil {
			return 0, err
		}
		if total, err = t.recvWord(ctx, parent, totalTag); err != nil {
			return 0, err
		}
	}
	for child := firstChild; child < endOfChildren; child++ {
		if err := t.sendWord(ctx, child, totalTag, total); err != nil {
			return 0, err
		}
	}
	return total, nil
}

func (t *team) sendWord(ctx context.Context, to int, tag, word uint64) error {
	p := binary.LittleEndian.AppendUint64(nil, word)
	return t.RDM().SendMsg(ctx, t.Peer(to), msg.Send{Bufs: [][]byte{p}, Tag: tag, Tagged: true})
}

func (t *team) recvWord(ctx context.Context, from int, tag uint64) (uint64, error) {
	p := make([]byte, wordSize)
	c, err := t.RDM().RecvMsg(ctx, msg.Recv{Bufs: [][]byte{p}, From: t.Peer(from), Tag: tag, Tagged: true})
	if err != nil {
		return 0, fmt.Errorf("from rank %d: %w", from, err)
	}
	if c.Len != wordSize {
		return 0, fmt.Errorf("rank %d sent %d bytes, want %d", from, c.Len, wordSize)
	}
	return binary.LittleEndian.Uint64(p), nil
}
