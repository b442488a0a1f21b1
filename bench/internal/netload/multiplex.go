package netload

import (
	"cmp"
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

// multiplex shares one connection among goroutines: each writes its own request,
// and one reader hands out the replies.
func multiplex(ctx context.Context, c *conn, callers []caller, phase *meter.Phase, pause func()) error {
	out := &sharedWriter{out: &c.out}
	var reader, group errgroup.Group
	reader.Go(func() error {
		err := dispatch(c, callers)
		if err != nil {
			_ = c.Close() // fails the callers that are writing
			for i := range callers {
				select {
				case callers[i].replied <- err:
				default: // it has a reply to take first, and its next call fails
				}
			}
		}
		return err
	})
	for i := range callers {
		group.Go(func() error { return callers[i].run(ctx, c, out, uint32(i), phase, pause) })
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

func (me *caller) run(ctx context.Context, c *conn, out *sharedWriter, index uint32, phase *meter.Phase, pause func()) error {
	for ; phase.Claim(); me.sequence++ {
		pause()
		start := phase.Now()
		if err := me.call(ctx, out, c.stamp(me.request, index, me.sequence)); err != nil {
			_ = c.Close() // ends the others, whose frames may have been lost with ours
			return err
		}
		phase.Record(phase.Now() - start)
	}
	return nil
}

func (me *caller) call(ctx context.Context, out *sharedWriter, request []byte) error {
	ctx, cancel := context.WithTimeout(ctx, plan.CallTimeout)
	defer cancel()
	out.calls.Add(1)
	defer out.calls.Add(-1)
	if err := out.write(request); err != nil {
		return err
	}
	select {
	case err := <-me.replied:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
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
