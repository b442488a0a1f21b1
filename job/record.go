package job

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/ringfab/ringfab/op"
)

// A record is one rank's value in an exchange: four bytes of rank, two of length, and the value.
const (
	recordHeader = 6
	maxRecord    = recordHeader + MaxValue
)

func appendRecord(p []byte, rank int, value []byte) []byte {
	p = binary.LittleEndian.AppendUint32(p, uint32(rank))
	p = binary.LittleEndian.AppendUint16(p, uint16(len(value)))
	return append(p, value...)
}

// parseRecords wants one record from each rank. The values are parts of p.
func parseRecords(p []byte, size int) ([][]byte, error) {
	values := make([][]byte, size)
	for len(p) > 0 {
		if len(p) < recordHeader {
			return nil, fmt.Errorf("%w: a record of %d bytes", op.ErrProtocol, len(p))
		}
		rank, end := binary.LittleEndian.Uint32(p), recordHeader+int(binary.LittleEndian.Uint16(p[4:]))
		if end > len(p) || rank >= uint32(size) || values[rank] != nil {
			return nil, fmt.Errorf("%w: a bad record for rank %d of %d", op.ErrProtocol, rank, size)
		}
		values[rank], p = p[recordHeader:end:end], p[end:]
	}
	if rank := slices.IndexFunc(values, func(v []byte) bool { return v == nil }); rank >= 0 {
		return nil, fmt.Errorf("rank %d has gone: %w", rank, op.ErrReset)
	}
	return values, nil
}
