package session

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/ringfab/ringfab/fabric"
)

// railPatience is how long after the warm-up the rails may take to open.
const railPatience = 10 * time.Second

// railsToServer gives the port of the server's listener to the rails that name only a
// host. The server's other ports are open on one address alone.
func (c *client) railsToServer() []fabric.Rail {
	rails := slices.Clone(c.rails)
	for i, rail := range rails {
		if host := rail.Remote.Addr(); host.IsValid() && rail.Remote.Port() == 0 {
			rails[i].Remote = netip.AddrPortFrom(host, c.control.PeerAddr().Port())
		}
	}
	return rails
}

// awaitRails goes on warming up until the rails are open. A short warm-up may be over before
// that, or leave out a connection. It stops waiting, without an error, if ctx ends.
func (cs clients) awaitRails(ctx context.Context) error {
	for deadline := time.Now().Add(railPatience); ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if opening, err := cs.checkRails(); !opening || time.Now().After(deadline) {
			return err
		}
		if _, err := cs.runPhase(ctx, Run{Iters: int64(len(cs) * cs[0].plan.Conns)}); err != nil {
			return err
		}
	}
	return nil
}

func (cs clients) checkRails() (opening bool, err error) {
	for i := 0; i < len(cs) && err == nil; i++ {
		opening, err = cs[i].checkRails()
	}
	return opening, err
}

// checkRails reports a connection that lacks a rail, and whether that may yet open.
// The library would carry on without it, and the figure would pass for a striped one.
func (c *client) checkRails() (opening bool, err error) {
	for i := 0; i < len(c.links) && c.plan.Rails > 0; i++ {
		health := c.links[i].Health()
		if health.Rails >= c.plan.Rails {
			continue
		}
		lack := fmt.Sprintf("--rails: only %d of %d rails are open", health.Rails, c.plan.Rails)
		if health.LaneErr != nil {
			return false, fmt.Errorf("%s: %w; the server must have rails too, and listen on each one's address", lack, health.LaneErr)
		}
		return health.Connected, fmt.Errorf("%s; the server may be too old, or out of reach on a rail", lack)
	}
	return false, nil
}

// laneErr says why the writes of --beside had to share a connection with the test, if they did.
func (c *client) laneErr() error {
	for i := 0; i < len(c.links) && c.plan.Beside > 0; i++ {
		if health := c.links[i].Health(); health.LaneErr != nil && !health.BulkLane {
			return health.LaneErr
		}
	}
	return nil
}
