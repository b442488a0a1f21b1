package netload

import (
	"net"
	"unsafe"

	"github.com/ringfab/ringfab/bench/internal/plan"
)

// On a connection to the file, a header has a slot of the window and a verb.
// A request adds an offset, and a write's request or a read's reply the bytes.
const (
	fileRead = iota
	fileWrite

	fileRequestSize = headerSize + 8
)

// connCounts returns how many of a run's connections lead to the server's memory, and
// how many after those to its file. The bulk of --beside has its own, as it has in ringfab.
func connCounts(p plan.Plan) (memory, file int) {
	switch {
	case p.OnFile():
		return 0, p.Conns
	case p.File:
		return p.Conns, p.Conns
	}
	return p.Conns, 0
}

// usesSendfile leaves out a cold file, for which sendfile would keep only one read on the disk.
func usesSendfile(p plan.Plan) bool {
	return p.AccessSize() > copyLimit && !p.WritesFile() && !p.Direct && !p.Cold && !p.TLS
}

func fileWindow(p plan.Plan) int {
	switch {
	case p.Beside > 0:
		return plan.BesideWindow
	case usesSendfile(p):
		return min(p.Window, maxRequestBytes/fileRequestSize)
	}
	return p.Window
}

// newFileConn is told whether the file's bytes arrive on this side.
func newFileConn(socket net.Conn, index int, p plan.Plan, receives bool) *conn {
	p.Verify = false // the file has its own pattern
	if receives {
		return newConn(socket, index, p, p.AccessSize())
	}
	return newConn(socket, index, p, 0)
}

// pageAligned returns a buffer that will do for O_DIRECT. Copying the file's pages
// to one that is a few bytes off is also several times slower on some CPUs.
func pageAligned(size int) []byte {
	const page = 4 << 10
	buffer := make([]byte, size+page)
	return buffer[-uintptr(unsafe.Pointer(&buffer[0]))%page:][:size]
}
