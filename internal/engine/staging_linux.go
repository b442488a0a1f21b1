package engine

import "github.com/ringfab/ringfab/internal/mem"

const (
	stagingOut  = 1 << 20
	stagingSize = stagingOut + 512<<10
)

// staging is an engine's own memory, for outgoing and then for incoming bytes.
type staging []byte

func (s staging) Staging() (out, in []byte) { return s[:stagingOut:stagingOut], s[stagingOut:] }

// holds reports whether a transfer touches no other memory. Only then is it sure
// to be brief, and may bypass Go's scheduler. The program's memory can be large,
// and any page of it can take a disk's time to fault in.
func (s staging) holds(t *Transfer) bool {
	for _, p := range t.Bufs {
		if !mem.Within(p, s) {
			return false
		}
	}
	return true
}
