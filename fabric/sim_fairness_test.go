package fabric_test

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// simTransfers each put p on the wire from one end to the other, and so compete for that
// direction. Each returns the end whose CQ it completes on.
var simTransfers = map[string]func(from *simEnd, p []byte, id uint64) (*simEnd, error){
	"send": func(from *simEnd, p []byte, id uint64) (*simEnd, error) {
		return from, simSend(from, p, id, false)
	},
	"tagged send": func(from *simEnd, p []byte, id uint64) (*simEnd, error) {
		return from, simSend(from, p, id, true)
	},
	"write": func(from *simEnd, p []byte, id uint64) (*simEnd, error) {
		return from, from.PostWrite(p, from.other.regions[0].Remote(), id)
	},
	"read response": func(from *simEnd, p []byte, id uint64) (*simEnd, error) {
		return from.other, from.other.PostRead(p, from.regions[0].Remote(), id)
	},
	"answer": func(from *simEnd, _ []byte, id uint64) (*simEnd, error) {
		word := mr.Remote{Key: from.words.Remote().Key, Len: 8}
		return from.other, from.other.PostAtomic(rma.Atomic{Op: rma.Add, Remote: word, ID: id})
	},
}

func simSend(from *simEnd, p []byte, id uint64, tagged bool) error {
	if err := from.other.Discard(msg.Recv{Tagged: tagged}); err != nil {
		return err
	}
	return from.PostSendMsg(msg.Send{Bufs: [][]byte{p}, ID: id, Tagged: tagged, Level: op.Delivered})
}

// TestSimulationIsFair keeps one direction of a connection full with one kind of
// transfer. Another must get through in the passes that it takes to move what was ahead of it.
func TestSimulationIsFair(t *testing.T) {
	testenv.CheckLeaks(t)
	kinds := rapid.SampledFrom(slices.Sorted(maps.Keys(simTransfers)))
	rapid.Check(t, func(t *rapid.T) {
		flood, probe := simTransfers[kinds.Draw(t, "flood")], simTransfers[kinds.Draw(t, "probe")]
		size, depth := rapid.SampledFrom([]int{100, 9 << 10, 100 << 10}).Draw(t, "size"), rapid.IntRange(1, 48).Draw(t, "depth")
		w := newSimWorld(t, simSetup{
			Weather: simWeather{SocketBuffer: rapid.SampledFrom([]int{16 << 10, 64 << 10}).Draw(t, "socket buffer")},
			Clients: 1, CQSize: 4096, ZeroCopyFrom: -1, Backlog: rapid.SampledFrom([]int{16 << 10, 4 << 20}).Draw(t, "backlog"),
		})
		defer w.close()
		w.build()
		const floodID, probeID = 1, 2
		from, buffer := w.ends[0], make([]byte, size)
		for range depth {
			must(flood(from, buffer, floodID))
		}
		// pass lets each node make one, and reports whether the probe has completed.
		pass := func() (probed bool) {
			for _, n := range w.nodes {
				var done [64]op.Completion
				for _, c := range done[:must(n.sendCQ.Poll(done[:]))] {
					if w.require(c.Err == nil, "%v", c.Err); c.ID == floodID {
						must(flood(from, buffer, floodID))
					}
					probed = probed || c.ID == probeID
				}
			}
			return probed
		}
		for range rapid.IntRange(0, 40).Draw(t, "head start") {
			pass()
		}
		must(probe(from, make([]byte, 64), probeID))
		// A message may take a few passes for its rendezvous or its credit, beside those for its bytes.
		limit := 4 * (depth + 4) * (4 + size/w.Weather.SocketBuffer)
		for passes := 0; !pass(); passes++ {
			w.require(passes < limit, "the probe has not got through in %d passes", passes)
		}
	})
}
