package netload

import (
	"cmp"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/meter"
)

// multiplex shares one connection among goroutines as package net/rpc does:
// each writes its own request, and one reader hands out the replies.
func multiplex(c *conn, callers []caller, phase *meter.Phase) error {
	var reader, group errgroup.Group
	reader.Go(func() error {
		err := dispatch(c, callers)
		if err != nil {
			_ = c.Close() // fails the callers that are writing
			for i := range callers {
				select {
				case callers[i].replied <- err:
				default: // it has a reply to take first, and its next write fails
				}
			}
		}
		return err
	})
	for i := range callers {
		group.Go(func() error { return callers[i].call(c, uint32(i), phase) })
	}
	err := group.Wait()
	if err == nil {
		err = c.writeFence()
	}
	if err != nil {
		_ = c.Close() // ends the reader
	}
	return cmp.Or(reader.Wait(), err)
}

func (me *caller) call(c *conn, index uint32, phase *meter.Phase) error {
	for ; phase.Claim(); me.sequence++ {
		start := phase.Now()
		// A net.Conn serialises whole writes with its own lock.
		if _, err := c.Write(c.stamp(me.request, index, me.sequence)); err != nil {
			return err
		}
		if err := <-me.replied; err != nil {
			return err
		}
		phase.Record(phase.Now() - start)
	}
	return nil
}

func dispatch(c *conn, callers []caller) error {
	for {
		index, sequence, err := c.readHeader()
		if err != nil || index == fenceCaller {
			return err
		}
		if index >= uint32(len(callers)) {
			return fmt.Errorf("a reply for caller %d of %d", index, len(callers))
		}
		if err := c.readPayload(callers[index].reply, index, sequence); err != nil {
			return err
		}
		select {
		case callers[index].replied <- nil:
		default:
			return fmt.Errorf("a second reply for caller %d", index)
		}
	}
}
