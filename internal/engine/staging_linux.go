package engine

import "github.com/ringfab/ringfab/internal/mem"

const (
	stagingOut  = 1 << 20
	stagingEnd  = stagingOut + 512<<10
	stagingSize = stagingEnd + RecordStagingSize
)

// staging is an engine's own memory, for outgoing bytes, for incoming ones, and for ciphertext.
type staging []byte

func (s staging) Staging() (out, in []byte) {
	return s[:stagingOut:stagingOut], s[stagingOut:stagingEnd:stagingEnd]
}
func (s staging) RecordStaging() []byte { return s[stagingEnd:] }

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
