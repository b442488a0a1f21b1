package mr

import (
	"encoding/binary"
	"fmt"

	"github.com/ringfab/ringfab/op"
)

// RemoteSize is the length of an encoded [Remote].
const RemoteSize = 24

// Remote names a range of a peer's memory. It is libfabric's fi_rma_iov, and
// like it will never gain a field.
//
// Its encoding is Addr, Len and Key, each as 8 big-endian bytes.
type Remote struct {
	Addr uint64 // an offset or a virtual address, as the region's owner chose
	Len  uint64
	Key  uint64
}

// Range returns the n bytes of r that start off bytes into it.
func (r Remote) Range(off, n uint64) (Remote, error) {
	if off > r.Len || n > r.Len-off {
		return Remote{}, fmt.Errorf("mr: %w: %d bytes at offset %d of a range of %d", op.ErrInvalid, n, off, r.Len)
	}
	return Remote{Addr: r.Addr + off, Len: n, Key: r.Key}, nil
}

// AppendBinary appends r's encoding to b. It keeps no reference to b and never fails.
func (r Remote) AppendBinary(b []byte) ([]byte, error) {
	b = binary.BigEndian.AppendUint64(b, r.Addr)
	b = binary.BigEndian.AppendUint64(b, r.Len)
	return binary.BigEndian.AppendUint64(b, r.Key), nil
}

// MarshalBinary returns r's encoding. It never fails.
func (r Remote) MarshalBinary() ([]byte, error) {
	return r.AppendBinary(make([]byte, 0, RemoteSize))
}

// UnmarshalBinary decodes exactly [RemoteSize] bytes. It keeps no reference to b.
func (r *Remote) UnmarshalBinary(b []byte) error {
	if len(b) != RemoteSize {
		return fmt.Errorf("mr: %w: an encoded Remote has %d bytes, got %d", op.ErrInvalid, RemoteSize, len(b))
	}
	r.Addr = binary.BigEndian.Uint64(b)
	r.Len = binary.BigEndian.Uint64(b[8:])
	r.Key = binary.BigEndian.Uint64(b[16:])
	return nil
}
