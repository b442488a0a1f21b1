// Package bswap changes the byte order of a frame header where it lies.
package bswap

import "encoding/binary"

// Header reverses each multi-byte field of the whole header h: the flags at
// offset 2, and every 8-byte word from offset 8. It is its own inverse.
func Header(h []byte) {
	h[2], h[3] = h[3], h[2]
	for words := h[8:]; len(words) >= 8; words = words[8:] {
		binary.LittleEndian.PutUint64(words, binary.BigEndian.Uint64(words))
	}
}
