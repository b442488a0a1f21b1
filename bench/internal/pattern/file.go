package pattern

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

// File identifies the contents of a whole file. A byte depends on its offset
// alone, so accesses of any size agree, in whatever order they take effect.
type File uint64

// Created is what ringbench puts into a file that it creates.
const Created File = 0

// Fill writes the bytes from that offset on to p. It skips the race detector as [Key.Fill] does.
//
//go:norace
func (f File) Fill(p []byte, offset int64) {
	var word [8]byte
	for len(p) > 0 {
		binary.LittleEndian.PutUint64(word[:], mix(mix(uint64(f)+uint64(offset/8)+stride)))
		n := copy(p, word[offset%8:])
		p, offset = p[n:], offset+int64(n)
	}
}

// Check reports the first byte of p that differs from those at that offset.
func (f File) Check(p []byte, offset int64) error {
	var buffer [512]byte
	for len(p) > 0 {
		want := buffer[:min(len(p), len(buffer))]
		if f.Fill(want, offset); !bytes.HasPrefix(p, want) {
			return f.mismatch(p, want, offset)
		}
		p, offset = p[len(want):], offset+int64(len(want))
	}
	return nil
}

func (f File) mismatch(got, want []byte, offset int64) error {
	i := 0
	for got[i] == want[i] {
		i++
	}
	err := fmt.Errorf("data mismatch: byte %d of the file is %#02x, want %#02x", offset+int64(i), got[i], want[i])
	if f == Created {
		return fmt.Errorf("%w; --verify can check reads only of a file that ringbench has created and no test has written", err)
	}
	return err
}
