package fabric_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// idleStates leave a domain with nothing that it could do.
var idleStates = map[string]func(t *testing.T, e *end){
	"empty":     func(*testing.T, *end) {},
	"listening": func(_ *testing.T, e *end) { must(e.domain.Listen("127.0.0.1:0", fabric.ListenConfig{})) },
	"after traffic": func(t *testing.T, e *end) {
		newBystander(t, e.domain)(t)
	},
	"with callers waiting": func(t *testing.T, e *end) {
		connectRaw(t, e, rawExtended)
		received := background(func() error { _, err := e.Recv(t.Context(), nil); return err })
		waited := background(func() error { _, err := e.cq.Wait(t.Context(), make([]op.Completion, 1)); return err })
		t.Cleanup(func() {
			wantErr(t, received(), context.Canceled)
			wantErr(t, waited(), context.Canceled)
		})
	},
	"paused for want of a receive": func(t *testing.T, e *end) {
		connectRaw(t, e, rawStock).send(wire.Header{Op: wire.Msg, Payload: 64 << 20}, make([]byte, 32<<10))
	},
	"paused with a write stalled": func(t *testing.T, e *end) {
		p := connectRaw(t, e, rawStock)
		stallWrite(t, e, p, make([]byte, stallSize))
		p.send(wire.Header{Op: wire.Msg, Payload: 64 << 20}, make([]byte, 32<<10))
	},
	"half a frame received": func(t *testing.T, e *end) {
		connectRaw(t, e, rawExtended).write([]byte{3, 0, 0})
	},
	"after its peer has died": func(t *testing.T, e *end) {
		connectRaw(t, e, rawExtended).reset()
		expectEvent(t, e.eq, fabric.EventShutdown)
	},
	"shutting down": func(t *testing.T, e *end) {
		e.config.Conn.ShutdownTimeout = -1
		connectRaw(t, e, rawStock)
		check(t, e.PostShutdown())
	},
}

// A domain that spins or ticks never shows a still interval, however long the test waits.
func TestIdleDomainMakesNoSystemCalls(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		domains := map[string]*fabric.Domain{}
		for _, config.ManualProgress = range []bool{false, true} {
			for name, reach := range idleStates {
				e := newEnd(t, config)
				reach(t, e)
				if config.ManualProgress {
					name += ", manual"
				}
				domains[name] = e.domain
			}
		}
		var busy []string
		defer func() { t.Log("last busy:", busy) }()
		eventually(t, "no domain makes a system call", func() bool {
			before := map[string]uint64{}
			for name, d := range domains {
				before[name] = d.Stats().Syscalls
			}
			time.Sleep(stillness)
			busy = nil
			for name, d := range domains {
				if d.Stats().Syscalls != before[name] {
					busy = append(busy, name)
				}
			}
			return busy == nil
		})
		// The kernel's own account also shows timers, and calls that Stats leaves out.
		eventually(t, "the process stays asleep", func() bool {
			var before, after syscall.Rusage
			check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &before))
			time.Sleep(stillness)
			check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &after))
			used := after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano()
			return after.Nvcsw-before.Nvcsw < int64(stillness/time.Millisecond)/2 && time.Duration(used) < stillness/4
		})
	})
}
