package fabric_test

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

// replaceRing puts another file at the descriptor of the process's one ring.
func replaceRing(t *testing.T) {
	other := must(os.Open(os.DevNull))
	defer other.Close()
	for _, d := range testenv.Descriptors(t) {
		if number, isRing := strings.CutSuffix(d, " anon_inode:[io_uring]"); isRing {
			check(t, unix.Dup3(int(other.Fd()), must(strconv.Atoi(number)), unix.O_CLOEXEC))
			return
		}
	}
	t.Fatal("no ring is open")
}

func TestFailedRingEndsItsDomain(t *testing.T) {
	for errno, breakRing := range map[syscall.Errno]func(t *testing.T){
		syscall.EPERM:      func(t *testing.T) { refuseSyscalls(t, syscall.EPERM, "io_uring_enter") },
		syscall.ENOMEM:     func(t *testing.T) { refuseSyscalls(t, syscall.ENOMEM, "io_uring_enter") }, // it looks temporary
		syscall.EOPNOTSUPP: replaceRing,
	} {
		t.Run(unix.ErrnoName(errno), func(t *testing.T) {
			if !inOwnProcess(t) {
				return
			}
			testenv.CheckLeaks(t)
			ctx, e := bounded(t), newEnd(t, fabric.Config{Engine: fabric.IOUring})
			d := e.domain
			stallWrite(t, e, connectRaw(t, e, rawExtended), make([]byte, stallSize))
			idle, talking := loopedPair(t, d, fabric.EndpointConfig{})
			ln, rdm := must(d.Listen("127.0.0.1:0", fabric.ListenConfig{})), must(d.OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
			shared, unusedCQ, unusedEQ := must(d.NewRecvQueue(fabric.RecvQueueConfig{})), must(d.NewCQ(fabric.CQConfig{})), must(d.NewEQ())
			waits := []func() error{
				background(func() error { _, err := idle.Recv(ctx, nil); return err }),
				background(func() error { _, err := ln.NextRequest(ctx); return err }),
				background(func() error { _, _, err := rdm.Recv(ctx, nil); return err }),
				background(func() error { _, err := shared.Recv(ctx, nil); return err }),
				background(func() error { _, err := unusedCQ.Wait(ctx, make([]op.Completion, 1)); return err }),
				background(func() error { _, err := unusedEQ.Wait(ctx, make([]fabric.Event, 1)); return err }),
				background(func() error { return d.NewCounter().Wait(ctx, 1) }),
			}

			breakRing(t)
			wantErr(t, talking.Flush(ctx), errno)
			for _, wait := range waits {
				wantErr(t, wait(), errno)
			}
			wantErr(t, nextCompletion(t, e.cq).Err, errno, op.ErrOutcomeUnknown)
			wantErr(t, expectEvent(t, e.eq, fabric.EventShutdown).Err, errno)
			_, err := d.Dial(ctx, ln.Addr().String(), fabric.EndpointConfig{})
			if wantErr(t, errors.Join(err, context.Cause(idle.Context())), errno); !strings.Contains(err.Error(), "io_uring_enter") {
				t.Errorf("%q does not name the call", err)
			}
		})
	}
}
