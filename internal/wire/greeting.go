package wire

import "encoding/binary"

const greetingSize = 8

// The versions of libfabric's connectionless protocol.
const (
	RDMPlain      = 0    // no rendezvous
	RDMRendezvous = 1    // in a request
	RDMAgreed     = 0x81 // the answer that agrees to RDMRendezvous
)

// Greeting is the private data with which connectionless endpoints name themselves.
type Greeting struct {
	Version    uint8
	Undialable bool
	Port       uint16 // where the requester listens
	PID        uint32 // changes when the sender restarts
}

// Encode returns g as private data.
func (g Greeting) Encode() []byte {
	b := make([]byte, greetingSize)
	b[0] = g.Version
	if g.Undialable {
		b[1] = 1
	}
	binary.BigEndian.PutUint16(b[2:], g.Port)
	binary.BigEndian.PutUint32(b[4:], g.PID)
	return b
}

// DecodeGreeting reads private data from a connectionless endpoint.
func DecodeGreeting(b []byte) (Greeting, error) {
	if len(b) != greetingSize {
		return Greeting{}, wrongGreeting(b)
	}
	return Greeting{
		Version:    b[0],
		Undialable: b[1]&1 != 0,
		Port:       binary.BigEndian.Uint16(b[2:]),
		PID:        binary.BigEndian.Uint32(b[4:]),
	}, nil
}
