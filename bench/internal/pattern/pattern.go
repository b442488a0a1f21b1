// Package pattern makes and checks the payloads of verified runs.
package pattern

import (
	"encoding/binary"
	"fmt"
)

// Key identifies one payload. Different keys give unrelated bytes, so that a
// stale, misplaced, shifted or reordered payload fails its check.
type Key struct {
	Conn, Caller int
	Sequence     uint64
}

const stride = 0x9e3779b97f4a7c15 // odd, so that no word repeats

func (k Key) seed() uint64 { return mix(mix(uint64(k.Conn)<<32+uint64(k.Caller)+stride) + k.Sequence) }

func mix(x uint64) uint64 {
	x = (x ^ x>>32) * stride
	return x ^ x>>29
}

// Fill writes the key's payload to p. The race detector would make it and Check
// many times slower, and a race on a payload shows as a mismatch anyway.
//
//go:norace
func (k Key) Fill(p []byte) {
	word := k.seed()
	for ; len(p) >= 8; p, word = p[8:], word+stride {
		binary.LittleEndian.PutUint64(p, word)
	}
	for i := range p {
		p[i] = byte(word >> (8 * i))
	}
}

// Check reports the first byte of p that differs from the key's payload.
//
//go:norace
func (k Key) Check(p []byte) error {
	word, offset := k.seed(), 0
	for ; len(p)-offset >= 8 && binary.LittleEndian.Uint64(p[offset:]) == word; offset += 8 {
		word += stride
	}
	for i, got := range p[offset:min(offset+8, len(p))] {
		if want := byte(word >> (8 * i)); got != want {
			return fmt.Errorf("data mismatch on connection %d, payload %d: byte %d of %d is %#02x, want %#02x",
				k.Conn, k.Sequence, offset+i, len(p), got, want)
		}
	}
	return nil
}

// NewBuffer returns one whose pages are already mapped.
func NewBuffer(size int64) []byte {
	buffer := make([]byte, size)
	Key{}.Fill(buffer)
	return buffer
}
