package fabric_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// eachProgressMode runs a test with each way of waiting, on one processor and on several.
func eachProgressMode(t *testing.T, test func(t *testing.T, config fabric.Config)) {
	modes := map[string]fabric.Config{
		"default": {}, "no spin": {Spin: -1}, "manual": {ManualProgress: true}, "manual, no spin": {ManualProgress: true, Spin: -1},
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, processors := range []int{1, 4} {
			for name, mode := range modes {
				t.Run(fmt.Sprint(name, " on ", processors), func(t *testing.T) {
					defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(processors))
					mode.Engine = config.Engine
					test(t, mode)
				})
			}
		}
	})
}

// hesitate lets the other side get as far as spinning, sleeping or handing over.
func hesitate() {
	if rand.IntN(8) > 0 {
		dawdle()
	} else {
		time.Sleep(time.Duration(rand.IntN(2500)) * time.Microsecond)
	}
}

// Only one message is ever under way, so nothing else would make up for a lost wake-up.
func TestNoWakeUpIsLost(t *testing.T) {
	eachProgressMode(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config)
		rounds, ctx := shortOr(20, 150), bounded(t)
		echoed := background(func() (err error) {
			for i := 0; i < rounds && err == nil; i++ {
				_, err = server.Recv(ctx, nil)
				hesitate()
				err = errors.Join(err, server.Send(ctx, nil))
			}
			return err
		})
		for i := range uint64(rounds) {
			check(t, client.PostRecv(nil, i))
			// The post comes from another goroutine, while this one waits.
			posted := background(func() error {
				hesitate()
				return client.PostSendMsg(msg.Send{Silent: true})
			})
			if i%2 == 0 && !config.ManualProgress {
				select {
				case <-client.cq.Ready():
				case <-ctx.Done():
					t.Fatal("Ready never yielded")
				}
			}
			expect(t, client.cq, op.Recv, i)
			check(t, posted())
		}
		check(t, echoed())
	})
}

// Whichever caller drives must pass that on when it leaves.
func TestManyWaitersEachGetTheirTurn(t *testing.T) {
	eachProgressMode(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config)
		var callers sync.WaitGroup
		for tag := range uint64(6) {
			for _, e := range []*end{client, server} {
				callers.Go(func() {
					for i, ctx := 0, bounded(t); i < shortOr(6, 30); i++ {
						var err error
						if hesitate(); (i%2 == 0) == (e == client) {
							err = e.SendMsg(ctx, msg.Send{Tag: tag, Tagged: true})
						} else {
							_, err = e.RecvMsg(ctx, msg.Recv{Tag: tag, Tagged: true})
						}
						if err != nil {
							t.Errorf("tag %d, turn %d: %v", tag, i, err)
							return
						}
					}
				})
			}
		}
		callers.Wait()
	})
}

func TestSleeperWakesWithoutTraffic(t *testing.T) {
	eachProgressMode(t, func(t *testing.T, config fabric.Config) {
		e := newEnd(t, config)
		connectRaw(t, e, rawExtended)
		for i := range uint64(shortOr(4, 20)) {
			ctx, cancel := context.WithCancel(context.Background())
			returned := background(func() error { _, err := e.Recv(ctx, nil); return err })
			hesitate()
			cancel()
			wantErr(t, returned(), context.Canceled)

			check(t, e.PostRecv(nil, i))
			returned = background(func() error { return nextCompletion(t, e.cq).Err })
			hesitate()
			e.Cancel(i)
			wantErr(t, returned(), op.ErrCanceled)
		}
	})
}

func TestLargeTransfersInEachProgressMode(t *testing.T) {
	sent := pattern(3<<20, 1)
	eachProgressMode(t, func(t *testing.T, config fabric.Config) {
		client, server := newPair(t, config)
		ctx, got := bounded(t), make([]byte, len(sent))
		served := background(func() error {
			_, err := server.Recv(ctx, got)
			return errors.Join(err, server.Shutdown(ctx))
		})
		check(t, client.Send(ctx, sent))
		check(t, client.Shutdown(ctx))
		if check(t, served()); !bytes.Equal(got, sent) {
			t.Error("the message arrived changed")
		}
	})
}

func TestPostsLeaveAndPeersAreServedUnasked(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, config.Spin = range []time.Duration{0, -1} {
			e := newEnd(t, config)
			p, remote := connectRaw(t, e, rawExtended), must(e.Register(make([]byte, 8), anyAccess)).Remote()
			for range shortOr(5, 40) {
				hesitate()
				expectNone(t, e.cq) // the program's last poll
				burst := 1 + rand.IntN(3)
				for range burst {
					check(t, e.PostSendMsg(msg.Send{Silent: true}))
				}
				for range burst {
					p.expect(wire.Msg)
				}
				p.send(wire.Header{Op: wire.ReadRequest, IOVs: rawRanges(remote, 8)}, nil)
				p.read(p.expect(wire.ReadResponse).Payload)
			}
		}
	})
}

// stillness is how long a test watches for something that must not happen.
const stillness = 100 * time.Millisecond

func TestManualDomainWorksOnlyWhenAsked(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		config.ManualProgress = true
		e := newEnd(t, config)
		p := connectRaw(t, e, rawExtended)
		p.send(wire.Header{Op: wire.ReadRequest}, nil)
		p.awaitArrived()
		if time.Sleep(stillness); e.Stats().RemoteReads != 0 {
			t.Fatal("a read was served unasked")
		}
		eventually(t, "the read is served", func() bool {
			e.domain.Progress()
			return e.Stats().RemoteReads == 1
		})
		p.expect(wire.ReadResponse)
	})
}

// The sleeper outlasts the watchdog, and then leaves without another pass.
func TestPeersAreServedAfterAWaitIsGivenUp(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		for _, config.Spin = range []time.Duration{0, -1, 50 * time.Microsecond} {
			client, server := newPair(t, config)
			remote := must(server.Register(make([]byte, 8), anyAccess)).Remote()
			for range 3 {
				for range 50 { // it makes the server's caller the one that drives
					mustCarry(t, client.Endpoint, server.Endpoint)
				}
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
				_, err := server.Recv(ctx, nil)
				cancel()
				wantErr(t, err, context.DeadlineExceeded)
				check(t, client.Read(bounded(t), make([]byte, 8), remote))
			}
		}
	})
}
