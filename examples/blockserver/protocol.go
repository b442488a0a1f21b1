package main

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/ringfab/ringfab/mr"
)

const (
	blockSize = 32 << 10
	// maxReply bounds a reply: the request's id, then the text of an error, if any.
	maxReply = 256
	idSize   = 8
)

type verb uint8

const (
	readBlock verb = iota + 1
	writeBlock
)

// request is one message, its fields in big-endian order.
type request struct {
	ID     uint64
	Verb   verb
	Block  uint64
	Buffer mr.Remote // in the client, for this request alone
}

var requestSize = binary.Size(request{})

func (r request) encode() ([]byte, error) { return binary.Append(nil, binary.BigEndian, r) }

func decodeRequest(p []byte) (r request, err error) {
	if _, err := binary.Decode(p, binary.BigEndian, &r); err != nil {
		return r, fmt.Errorf("a request of %d bytes, want %d", len(p), requestSize)
	}
	return r, nil
}

var errRefused = errors.New("the server says")

func encodeReply(id uint64, outcome error) []byte {
	p := binary.BigEndian.AppendUint64(nil, id)
	if outcome != nil {
		p = append(p, outcome.Error()...)
	}
	return p[:min(len(p), maxReply)]
}

// decodeReply needs at least idSize bytes.
func decodeReply(p []byte) (id uint64, outcome error) {
	if len(p) > idSize {
		outcome = fmt.Errorf("%w: %s", errRefused, p[idSize:])
	}
	return binary.BigEndian.Uint64(p), outcome
}
