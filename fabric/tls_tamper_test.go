package fabric_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

// A tampering returns what a relay passes on in place of a record, and whether it then cuts the stream.
type tampering func(record []byte) (forged []byte, cut bool)

func flipAt(place func(length int) int) tampering {
	return func(record []byte) ([]byte, bool) {
		record[place(len(record))] ^= 1
		return record, false
	}
}

var tamperings = map[string]struct {
	do   tampering
	want error
}{
	"altered":         {flipAt(func(n int) int { return n / 2 }), op.ErrTLS},
	"altered tag":     {flipAt(func(n int) int { return n - 1 }), op.ErrTLS},
	"altered type":    {flipAt(func(int) int { return 0 }), op.ErrTLS},
	"too long":        {func(r []byte) ([]byte, bool) { r[3] = 0xff; return r, false }, op.ErrTLS},
	"repeated":        {func(r []byte) ([]byte, bool) { return slices.Concat(r, r), false }, op.ErrTLS},
	"dropped":         {func([]byte) ([]byte, bool) { return nil, false }, op.ErrTLS},
	"forged goodbye":  {func([]byte) ([]byte, bool) { return []byte{0x15, 3, 3, 0, 2, 1, 0}, true }, op.ErrTLS},
	"cut at a record": {func([]byte) ([]byte, bool) { return nil, true }, op.ErrReset},
	"cut in a record": {func(r []byte) ([]byte, bool) { return r[:len(r)-1], true }, op.ErrReset},
}

// tamperedPair is connected through a relay, which does something to the first record of the client's
// that is chosen on one of its flows.
func tamperedPair(t *testing.T, p *lanePair, flow int, chosen func(record []byte) bool, do tampering) *lanePair {
	proxy := newRelay(t, p.listener.Addr(), "127.0.0.1")
	proxy.edit(func(i int, fromClient bool) editor {
		var done, cut bool
		return func(record []byte) []byte {
			switch {
			case cut:
				return nil
			case done || i != flow || !fromClient || !chosen(record):
				return record
			}
			done = true
			if record, cut = do(record); cut {
				to := proxy.flow(i).server
				_, _ = to.Write(record)
				_ = to.CloseWrite()
				return nil
			}
			return record
		}
	})
	return p.connectVia(t, proxy.addr)
}

// wantPrefix checks that memory, which was zero, has only the start of data, and at most so much.
func wantPrefix(t *testing.T, memory, data []byte, most int) {
	t.Helper()
	if landed := bytes.TrimRight(memory, "\x00"); len(landed) > most || !bytes.HasPrefix(data, landed) {
		t.Errorf("%d bytes have landed, of which at most %d were authentic", len(landed), most)
	}
}

func TestTamperingEndsTheConnectionAndLandsNothing(t *testing.T) {
	const recordSize = 16 << 10
	for name, tampering := range tamperings {
		for _, dialect := range []string{"extended", "stock"} {
			t.Run(name+"/"+dialect, func(t *testing.T) {
				eachEngine(t, func(t *testing.T, config fabric.Config) {
					p, _ := newSecuredLanePair(t, config)
					if dialect == "stock" {
						stock(&p.server.config)
					}
					full := 0
					third := func(record []byte) bool {
						if len(record) > recordSize {
							full++
						}
						return full == 3
					}
					tamperedPair(t, p, 0, third, tampering.do)
					data := pattern(bulkSize, 1)
					check(t, p.client.PostWrite(data, p.remote[p.client], 1))
					wantErr(t, expectEvent(t, p.server.eq, fabric.EventShutdown).Err, tampering.want)
					wantErr(t, nextCompletion(t, p.client.cq).Err, op.ErrOutcomeUnknown)
					if err := p.client.Shutdown(bounded(t)); err == nil {
						t.Error("the client's end was orderly")
					}
					wantPrefix(t, p.memory[p.server], data, map[bool]int{false: 2, true: 3}[name == "repeated"]*recordSize)
				})
			})
		}
	}
}

func TestTamperingWithALaneOrARailEndsTheConnection(t *testing.T) {
	testenv.CheckLeaks(t)
	for name, tampering := range tamperings {
		for rails := range 2 {
			t.Run(fmt.Sprint(name, "/", rails, " rails"), func(t *testing.T) {
				p, _ := newSecuredLanePair(t, fabric.Config{})
				p.client.config.Rails = make([]fabric.Rail, rails)
				tamperedPair(t, p, 1, func(record []byte) bool { return len(record) > 16<<10 }, tampering.do)
				data := pattern(bulkSize, 1)
				for ctx, err := bounded(t), error(nil); err == nil; {
					if rails == 0 {
						err = p.client.Write(ctx, data, p.remote[p.client])
					} else if err = p.client.PostWrite(data, p.remote[p.client], 1); err == nil {
						err = nextCompletion(t, p.client.cq).Err
					}
				}
				wantErr(t, expectEvent(t, p.server.eq, fabric.EventShutdown).Err, tampering.want)
				wantPrefix(t, p.memory[p.server], data, bulkSize)
			})
		}
	}
}

// The last record is the close_notify, which a connection between idle stock ends has alone.
func TestNoCutOfAShutdownLooksOrderly(t *testing.T) {
	testenv.CheckLeaks(t)
	for _, asLibfabric := range []bool{false, true} {
		for place, reached := int32(1), true; reached; place++ {
			p, _ := newSecuredLanePair(t, fabric.Config{})
			if asLibfabric {
				stock(&p.server.config)
			}
			var left atomic.Int32
			tamperedPair(t, p, 0, func([]byte) bool { return left.Add(-1) == 0 }, tamperings["cut at a record"].do)
			left.Store(place)
			_ = p.client.Shutdown(bounded(t)) // the server is judged
			<-p.server.Context().Done()
			if reached = left.Load() <= 0; reached {
				wantErr(t, context.Cause(p.server.Context()), op.ErrReset)
			} else if check(t, p.server.Shutdown(bounded(t))); place == 1 {
				t.Fatal("nothing was cut")
			}
		}
	}
}
