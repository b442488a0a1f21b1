// Package bswap changes the byte order of a frame header, or of a vector, where it lies.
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

// Elements reverses each number of a vector, whose size is 4 or 8 bytes.
func Elements(p []byte, size int) {
	for ; size == 4 && len(p) >= 4; p = p[4:] {
		binary.LittleEndian.PutUint32(p, binary.BigEndian.Uint32(p))
	}
	for ; len(p) >= 8; p = p[8:] {
		binary.LittleEndian.PutUint64(p, binary.BigEndian.Uint64(p))
	}
}
