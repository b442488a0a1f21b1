package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

const (
	// laneFrom is the least size of an operation that takes the bulk lane.
	laneFrom = 128 << 10
	// mostDescriptors bounds the search for a lane's socket.
	mostDescriptors = 1024
)

// addBesideBulk keeps both lanes busy at once.
func (s *session) addBesideBulk(ctx context.Context) error {
	payload := corpus[rand.IntN(maxPayload):][:laneFrom+rand.IntN(maxPayload-laneFrom)]
	if err := s.PostWriteMsg(rma.Write{Bufs: [][]byte{payload}, Remotes: []mr.Remote{s.room}, Unordered: true}); err != nil {
		return err
	}
	addErr := s.add(ctx)
	var written [1]op.Completion
	if _, err := s.cq.Wait(ctx, written[:]); err != nil {
		return fmt.Errorf("an unordered write never completed: %w", err)
	}
	if err := cmp.Or(addErr, written[0].Err); err != nil {
		return err
	}
	got := s.buf[:len(payload)]
	if err := s.Read(ctx, got, s.room); err != nil {
		return err
	}
	return s.verify("a read after an unordered write", got, payload)
}

// laneMeter asks the kernel what a bulk lane has carried. Health says only that it is open.
type laneMeter struct {
	sockets atomic.Int32 // that the connection has dialled; the second is the lane's
	cookie  atomic.Uint64
	told    int64
}

// control is for cm.Options. Its descriptor is a passing copy, so it notes the socket's cookie.
func (m *laneMeter) control(_, _ string, c syscall.RawConn) error {
	if m.sockets.Add(1) == 1 {
		return nil
	}
	return c.Control(func(fd uintptr) { m.cookie.Store(cookieOf(int(fd))) })
}

// news returns the bulk since the last call.
func (m *laneMeter) news() int64 {
	before := m.told
	m.told = max(before, m.bulk())
	return m.told - before
}

// bulk returns the bytes that the lane has moved, or 0 if they may be just its handshake.
func (m *laneMeter) bulk() int64 {
	cookie := m.cookie.Load()
	for fd := 0; fd < mostDescriptors && cookie != 0; fd++ {
		if cookieOf(fd) != cookie {
			continue
		}
		// The library may close the descriptor meanwhile, hence the second look.
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil && cookieOf(fd) == cookie && info.Bytes_acked+info.Bytes_received >= laneFrom {
			return int64(info.Bytes_acked + info.Bytes_received)
		}
		break
	}
	return 0
}

// cookieOf returns 0 for what is not a socket.
func cookieOf(fd int) uint64 {
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE)
	if err != nil {
		return 0
	}
	return cookie
}
