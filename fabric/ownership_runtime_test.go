package fabric_test

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// pester repeats a disturbance until the test ends.
func pester(t *testing.T, disturb func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ; t.Context().Err() == nil; time.Sleep(100 * time.Microsecond) {
			disturb()
		}
	}()
	t.Cleanup(func() { <-done })
}

// preemptAllThreads sends the signal with which the runtime preempts.
func preemptAllThreads() {
	for _, task := range must(os.ReadDir("/proc/self/task")) {
		_ = unix.Tgkill(os.Getpid(), must(strconv.Atoi(task.Name())), unix.SIGURG) // it may have exited
	}
}

// growStack makes the runtime move the calling goroutine's stack.
//
//go:noinline
func growStack(depth int) byte {
	var frame [1024]byte
	if frame[depth%len(frame)] = 1; depth > 0 {
		return growStack(depth-1) + frame[depth/2%len(frame)]
	}
	return frame[0]
}

// echoFromLocals uses buffers that would be on the stack, if the library let them.
func echoFromLocals(t *testing.T, client, server *end, round int) error {
	var out, in, back [20 << 10]byte
	size := []int{8, 4 << 10, len(out)}[round%3]
	copy(out[:], pattern(size, uint64(round)))
	region := must(server.Register(in[:], anyAccess))
	defer region.Close()
	// Only the library refers to the send's buffer.
	err := errors.Join(server.PostRecv(in[:size], 1), client.PostSend(bytes.Clone(out[:size]), 2))
	growStack(100)
	expect(t, server.cq, op.Recv, 1)
	expect(t, client.cq, op.Send, 2)
	if err = errors.Join(err, client.Read(bounded(t), back[:size], region.Remote())); back != out {
		return errors.Join(err, fmt.Errorf("round %d came back changed", round))
	}
	return err
}

func TestCollectionStackGrowthAndSignalsLoseNothing(t *testing.T) {
	// With clobberfree, memory that is freed too soon is overwritten at once.
	if !inOwnProcess(t, "GODEBUG=clobberfree=1") {
		return
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		pester(t, runtime.GC)
		pester(t, preemptAllThreads)
		for _, config.Spin = range []time.Duration{0, -1} {
			client, server := newPair(t, config)
			for round := range shortOr(20, 60) {
				// A new goroutine has a small stack.
				check(t, background(func() error { return echoFromLocals(t, client, server, round) })())
				if round%20 == 0 {
					newBystander(t, client.domain)(t)
				}
			}
		}
	})
}

// onDoomedThread runs f on a thread that has exited by the time this returns.
func onDoomedThread(t *testing.T, f func()) {
	threads := make(chan int)
	var run func()
	run = func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // the main thread cannot exit, so keep it out of the way
			defer runtime.UnlockOSThread()
			_ = background(func() error { run(); return nil })()
			return
		}
		f()
		threads <- unix.Gettid()
	}
	go run()
	task := fmt.Sprint("/proc/self/task/", <-threads)
	eventually(t, "the thread has exited", func() bool {
		_, err := os.Stat(task)
		return err != nil
	})
}

// The kernel ties a request to the thread that submitted it. Manual progress makes
// sure that the doomed thread is that one.
func TestExitOfASubmittingThreadLosesNothing(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		config.ManualProgress, config.Spin = true, -1
		var e *end
		onDoomedThread(t, func() { e = newEnd(t, config) })
		submit := func(f func()) {
			onDoomedThread(t, func() {
				f()
				for range 4 {
					e.domain.Progress()
				}
			})
		}

		t.Run("accept", func(t *testing.T) {
			var ln *fabric.Listener
			submit(func() { ln = must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{EQ: e.eq})) })
			admitRealClient(t, e, ln.Addr())
		})
		t.Run("connect", func(t *testing.T) {
			ln, addr := rawListen(t)
			// With its queue full, the listener ignores the first SYN, so the connect stays pending.
			check(t, must(ln.SyscallConn()).Control(func(fd uintptr) { check(t, unix.Listen(int(fd), 0)) }))
			defer must(net.Dial("tcp", addr.String())).Close()
			submit(func() { e.Endpoint = must(e.domain.PostDial(addr, e.config)) })
			defer e.Close()
			check(t, must(ln.Accept()).Close())
			connected := background(func() error { return e.Send(bounded(t), nil) })
			p := newRawPeer(t, must(ln.Accept()))
			p.expectControl(wire.Request)
			p.write(rawHandshake(wire.Response))
			check(t, connected())
		})
		t.Run("receive", func(t *testing.T) {
			p := connectRaw(t, e, rawExtended)
			defer e.Close()
			submit(func() { check(t, e.PostRecv(make([]byte, 1), 1)) })
			p.send(wire.Header{Op: wire.Msg, Payload: 1}, []byte{1})
			expect(t, e.cq, op.Recv, 1)
		})
		t.Run("send", func(t *testing.T) {
			p, sent := connectRaw(t, e, rawExtended), pattern(stallSize, 1)
			defer e.Close()
			submit(func() { check(t, e.PostSend(sent, 1)) })
			completed := background(func() error { return nextCompletion(t, e.cq).Err })
			if !bytes.Equal(p.read(p.expect(wire.Msg).Payload), sent) {
				t.Error("the message arrived changed")
			}
			check(t, completed())
		})
	})
}
