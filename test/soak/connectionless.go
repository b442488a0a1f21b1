package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// corpusKey is the key under which every worker lets its corpus be read.
const corpusKey = 1

// startConnectionless keeps one endpoint of each mode for life, which must find each successor
// of a killed peer by itself. A message's data is its place in the corpus.
func (w *worker) startConnectionless() error {
	if _, err := w.domain.RegisterWith(corpus, mr.RemoteRead, mr.Options{Key: corpusKey, UseKey: true}); err != nil {
		return err
	}
	return errors.Join(w.startRDM(plain), w.startRDM(secure))
}

func (w *worker) startRDM(m mode) error {
	rdm, err := w.domain.OpenRDM(w.Peers[w.Index][m].RDM.String(), fabric.RDMConfig{Conn: w.options[m], Queues: fabric.Queues{Backlog: backlog}})
	if err != nil {
		return err
	}
	t := w.tallyOf(connectionless, m)
	received, read := make([]byte, maxPayload), make([]byte, maxPayload)
	w.repeat(func() error {
		c, err := rdm.RecvMsg(context.Background(), msg.Recv{Bufs: [][]byte{received}, Tagged: true, Ignore: ^uint64(0)})
		if err != nil {
			return fmt.Errorf("receive from any peer: %w", err)
		}
		if c.Data >= maxPayload || c.Tag != uint64(c.Len) {
			return fmt.Errorf("%w: a message of %d bytes with tag %d and data %d", errCorrupt, c.Len, c.Tag, c.Data)
		}
		return t.verify("a tagged message", received[:c.Len], corpus[c.Data:][:c.Len])
	})
	w.repeat(func() error {
		return w.visit(func(ctx context.Context, p peer) error {
			to, err := rdm.Insert(p[m].RDM)
			if err != nil {
				return err
			}
			payload, offset := randomPayload()
			size := uint64(len(payload))
			err = errors.Join(
				rdm.SendMsg(ctx, to, msg.Send{Bufs: [][]byte{payload}, Level: op.Delivered, Tag: size, Tagged: true, Data: uint64(offset), HasData: true}),
				rdm.Read(ctx, to, read[:size], mr.Remote{Addr: uint64(offset), Len: size, Key: corpusKey}),
			)
			if err != nil {
				return fmt.Errorf("connectionless: %w", err)
			}
			return t.verify("a connectionless read", read[:size], payload)
		})
	})
	return nil
}
