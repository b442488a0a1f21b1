package engine

import (
	"bufio"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// This file says how transfers can take registered buffers, and when that pays.

const fixedSendsFeature = "registered buffers in SEND and RECV"

// fixedFrom is the least transfer that takes a FIXED opcode. Those go through the
// file layer, which costs a small or an empty one more than the buffer saves.
const fixedFrom = 8 << 10

// fixedSupport is what the kernel and the processor can do with registered buffers.
type fixedSupport struct {
	sends   bool   // SEND and RECV take them, which pays at every size
	flags   uint32 // for WRITE_FIXED; 0 if the FIXED opcodes would wait
	staging bool   // they are no slower for staging memory
}

// pays reports whether t should name its buffer as a registered one, if it is.
func (f *fixedSupport) pays(t *Transfer) bool {
	if t.staged && !f.staging {
		return false
	}
	return f.sends || (f.flags != 0 && len(t.Bufs[0]) >= fixedFrom && !t.Speculative)
}

// probeFixed tries each way on a pair of sockets.
func (u *uring) probeFixed() {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|socketFlags, 0)
	if err != nil {
		return
	}
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	u.fixed = fixedSupport{sends: u.sendsTakeFixed(pair), flags: probeFixedFlags(pair[0]), staging: !kernelCopiesSlowly()}
}

func (u *uring) sendsTakeFixed(pair [2]int) bool {
	if u.pins.staging == nil {
		return false
	}
	send, recv := u.nextSQE(requestAside), u.nextSQE(requestTry)
	send.Send(pair[0], u.staging[:1], unix.MSG_DONTWAIT)
	recv.Recv(pair[1], u.staging[:1], unix.MSG_DONTWAIT)
	send.FixedBuffer(stagingSlot)
	recv.FixedBuffer(stagingSlot)
	u.exchange()
	return u.tried == 1
}

// probeFixedFlags returns the RWF_ flags that sockets take, or 0 if they cannot be
// told not to wait.
func probeFixedFlags(socket int) uint32 {
	const rwfNoSignal = 0x100 // Linux 6.18
	for _, flags := range []uint32{unix.RWF_NOWAIT | rwfNoSignal, unix.RWF_NOWAIT} {
		if _, err := unix.Pwritev2(socket, [][]byte{{0}}, -1, int(flags)); err == nil {
			return flags
		}
	}
	return 0
}

// kernelCopiesSlowly reports an x86 processor with ERMS but not FSRM. There the
// kernel copies user memory with the fast instruction, but registered buffers with
// a loop, which costs a stream of 4 KiB messages a fifth of its rate.
var kernelCopiesSlowly = sync.OnceValue(func() bool {
	file, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return false
	}
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		if words := strings.Fields(lines.Text()); len(words) > 0 && words[0] == "flags" {
			return slices.Contains(words, "erms") && !slices.Contains(words, "fsrm")
		}
	}
	return false
})
