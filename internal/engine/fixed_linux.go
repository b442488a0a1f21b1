package engine

import (
	"bufio"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// This file says when the FIXED opcodes, which take registered buffers, work and pay.

// fixedFrom is the least transfer that takes a FIXED opcode. Those go through the
// file layer, which costs a small or an empty one more than the buffer saves.
const fixedFrom = 8 << 10

// probeFixedFlags returns the RWF_ flags that sockets take, or 0 if they cannot be
// told not to wait.
func probeFixedFlags() uint32 {
	const rwfNoSignal = 0x100 // Linux 6.18
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|socketFlags, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	for _, flags := range []uint32{unix.RWF_NOWAIT | rwfNoSignal, unix.RWF_NOWAIT} {
		if _, err := unix.Pwritev2(pair[0], [][]byte{{0}}, -1, int(flags)); err == nil {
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
