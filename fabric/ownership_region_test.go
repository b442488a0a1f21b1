package fabric_test

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

// eachRegionKind runs a test on both engines, with and without pinning.
func eachRegionKind(t *testing.T, test func(t *testing.T, e *end, options mr.Options)) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		t.Run("plain", func(t *testing.T) { test(t, newEnd(t, config), mr.Options{}) })
		t.Run("pinned", func(t *testing.T) { test(t, newEnd(t, config), mr.Options{Pin: true}) })
	})
}

func TestRegionClosesDuringAStalledWrite(t *testing.T) {
	eachRegionKind(t, func(t *testing.T, e *end, options mr.Options) {
		for _, features := range []wire.Features{rawExtended, rawStock} {
			for _, size := range []int{64, 1 << 18} {
				p, memory := connectRaw(t, e, features), make([]byte, size)
				region := must(e.RegisterWith(memory, mr.RemoteWrite, options))
				p.send(wire.Header{Op: wire.Write, Flags: wire.FlagAck | wire.FlagData, Payload: size, IOVs: rawRanges(region.Remote(), size)}, make([]byte, size/2))
				p.awaitTaken(e.domain)
				check(t, region.Close())
				scribble(memory)
				if features == rawStock { // which has no frame for a refusal
					wantErr(t, expectEvent(t, e.eq, fabric.EventShutdown).Err, op.ErrBadKey)
					p.expectHangUp()
				} else {
					p.write(make([]byte, size/2))
					wantErr(t, wire.Status(p.expect(wire.Refuse).Code).Err(), op.ErrBadKey)
					p.flush()
				}
				if expectNone(t, e.cq); !isScribbled(memory) {
					t.Error("the region changed after its Close")
				}
				check(t, e.Close())
			}
		}
	})
}

func TestRegionClosesDuringAStalledRead(t *testing.T) {
	eachRegionKind(t, func(t *testing.T, e *end, options mr.Options) {
		for _, features := range []wire.Features{rawExtended, rawStock} {
			p, memory := connectRaw(t, e, features), make([]byte, stallSize)
			region := must(e.RegisterWith(memory, mr.RemoteRead, options))
			request := wire.Header{Op: wire.ReadRequest, IOVs: rawRanges(region.Remote(), stallSize)}
			p.write(rawFrames(request, request)) // the second waits its turn
			response := p.expect(wire.ReadResponse)
			check(t, region.Close())
			scribble(memory)

			payload := make([]byte, response.Payload)
			_, err := io.ReadFull(p.conn, payload)
			if bytes.IndexByte(payload, reclaimedByte) >= 0 {
				t.Error("the region was read after its Close")
			}
			if features == rawStock {
				if err == nil {
					t.Error("a stock peer got a whole response, which it would take for a success")
				}
				continue
			}
			check(t, err)
			wantErr(t, wire.Status(payload[stallSize]).Err(), op.ErrBadKey)
			wantErr(t, wire.Status(p.expect(wire.Answer).Code).Err(), op.ErrBadKey)
			p.flush()
		}
	})
}

func TestHalfSentReadOfAClosedRegionFails(t *testing.T) {
	eachEngineAndTLS(t, func(t *testing.T, config fabric.Config, secure func(*fabric.EndpointConfig)) {
		frozen := config
		frozen.ManualProgress = true
		client, server := newEnd(t, frozen), newEnd(t, config)
		client.config.Conn.RecvBuffer, server.config.Conn.SendBuffer = rawSocketBuffer, rawSocketBuffer
		secure(&client.config)
		secure(&server.config)
		connectEnds(t, client, server)
		memory := unmappable(t, stallSize)
		region := must(server.Register(memory.Bytes(), mr.RemoteRead))
		check(t, client.PostRead(make([]byte, stallSize), region.Remote(), 1))
		eventually(t, "the response has begun", func() bool { return server.Stats().RemoteReads == 1 })
		check(t, region.Close())
		check(t, memory.Free())
		wantErr(t, nextCompletion(t, client.cq).Err, op.ErrBadKey)
		mustCarry(t, client.Endpoint, server.Endpoint)
	})
}

func TestRegionCloseRacesWithAccess(t *testing.T) {
	eachEngineAndTLS(t, func(t *testing.T, config fabric.Config, secure func(*fabric.EndpointConfig)) {
		client, server := newPair(t, config, smallBuffers, secure)
		for round := range shortOr(10, 100) {
			size := raceSizes[round%len(raceSizes)]
			content := pattern(size, uint64(round))
			memory, got := bytes.Clone(content), make([]byte, size)
			region := must(server.RegisterWith(memory, anyAccess, mr.Options{Pin: round%2 == 0}))
			check(t, client.PostRead(got, region.Remote(), 1))
			check(t, client.PostWrite(content, region.Remote(), 2))
			dawdle()
			check(t, region.Close())
			scribble(memory)
			for range 2 {
				if c := nextCompletion(t, client.cq); c.Err != nil && !errors.Is(c.Err, op.ErrBadKey) {
					t.Fatalf("%v failed with %v, want %q", c.Kind, c.Err, op.ErrBadKey)
				} else if c.Err == nil && c.Kind == op.Read && !bytes.Equal(got, content) {
					t.Fatal("a read succeeded with bytes that the open region never held")
				}
			}
			if !isScribbled(memory) {
				t.Fatal("the region changed after its Close")
			}
		}
	})
}
