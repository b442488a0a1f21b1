// Package wire encodes, decodes and validates the headers of libfabric's tcp
// protocol and of ringfab's extensions to it. docs/wire.md has the formats.
package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/ringfab/ringfab/op"
)

const (
	version = 3
	// extensionMagic is "ringfab", then the version of the extensions.
	extensionMagic   = "ringfab"
	extensionVersion = 1

	// ControlSize is the length of a control message without its private data.
	ControlSize = 32
	// MaxStockData is the most private data that libfabric takes.
	MaxStockData = 256
	// MaxData is the most private data between ringfab ends.
	MaxData = 2048
)

// ControlType is the role of a control message in the handshake.
type ControlType uint8

// The control messages.
const (
	Request  ControlType = 0
	Response ControlType = 1
	Nack     ControlType = 6
	// Introduction answers a Request that has FeatureIntroduce. A second Request follows it.
	Introduction ControlType = 0x49
	// Join asks to add this connection to another, as a lane or a rail. The type is unknown to
	// an end without FeatureLanes, so its program never takes it for a client.
	Join ControlType = 0x4a
	// longRequest is a Request whose data libfabric could not take. The type is
	// unknown there, so it hangs up before it reads any of the data.
	longRequest ControlType = 0x52
	// contextRequest is a Request whose data begins with a Context. An end that has no contexts
	// hangs up on the type, and so never takes it for a second connection to its only one.
	contextRequest ControlType = 0x4b
)

// Features are the extensions that one side offers, or both agreed on.
type Features uint32

// The features. Each needs FeatureExtended.
const (
	FeatureExtended Features = 1 << iota
	FeatureTagged
	FeatureAtomics
	FeatureConfirm   // in a Response: the server waits for a Confirm frame
	FeatureUpkeep    // drains and heartbeats
	FeatureIntroduce // in a Request: a connectionless endpoint asks who the server is
	FeatureLanes     // further connections
	FeatureFiles     // replies that wait for a disk, and let others pass
	FeatureVectors   // atomics on vectors, and Multiply
)

// Reason says why a ringfab server sent a Nack.
type Reason uint32

// The reasons for a Nack.
const (
	Rejected   Reason = iota // by the application
	NotOffered               // the client lacks a required capability
	Expired                  // nobody answered the request
	Closing                  // a connectionless endpoint drains or shuts down
	Crossed                  // it has, or is making, another connection to the client
	Uninvited                // a Join names no connection of this process
	Mistrusted               // a connectionless endpoint has no certificate, or another identity as a server
	NoContext                // the endpoint has no context with that index
)

// Control is a handshake message.
type Control struct {
	Type     ControlType
	Features Features // none from a stock peer
	Window   uint32   // the credit that the sender grants
	// Announcements is how many messages may be announced to the sender at once, free of
	// credit. It is 0 from an end that knows only libfabric's 255, as release 9e01acb does.
	Announcements uint32
	Reason        Reason // in a Nack, which grants nothing
	Context       uint16 // in a Request: which of a scalable endpoint's it is for
	Swap          bool   // set by decoding: frame headers are not in this host's byte order
	Data          []byte
}

// Violation returns the error for something that the protocol forbids.
func Violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", op.ErrProtocol, fmt.Sprintf(format, args...))
}

// Append adds c's encoding to b.
func (c *Control) Append(b []byte) []byte {
	var h [ControlSize]byte
	h[0], h[1] = version, byte(c.Type)
	if c.Type == Request && len(c.Data) > MaxStockData {
		h[1] = byte(longRequest)
	}
	data := c.Data
	if c.Context != 0 {
		h[1], data = byte(contextRequest), append(binary.BigEndian.AppendUint16(nil, c.Context), data...)
	}
	binary.BigEndian.PutUint16(h[2:], uint16(len(data)))
	if c.Features != 0 {
		binary.BigEndian.PutUint32(h[4:], c.Window|uint32(c.Reason))
		copy(h[8:], extensionMagic)
		h[15] = extensionVersion
		binary.BigEndian.PutUint32(h[16:], c.Announcements)
		binary.BigEndian.PutUint32(h[20:], uint32(c.Features))
	}
	if c.Type != Nack {
		binary.NativeEndian.PutUint64(h[24:], 1)
	}
	return append(append(b, h[:]...), data...)
}

// Decode reads a control message from the start of b and returns its length,
// or 0 if b holds only part of one. c.Data points into b.
func (c *Control) Decode(b []byte) (int, error) {
	if len(b) > 0 && b[0] != version {
		return 0, wrongVersion(b[0])
	}
	if len(b) < ControlSize {
		return 0, nil
	}
	*c = Control{Type: ControlType(b[1]), Swap: mustSwap(b[24:ControlSize])}
	c.decodeExtension(b)
	limit := MaxStockData
	if c.Features != 0 {
		limit = MaxData
	}
	switch c.Type {
	case Request, Response, Nack:
	case longRequest:
		c.Type = Request
	case Introduction, Join, contextRequest:
		if c.Features == 0 {
			return 0, Violation("handshake message of type %d from a peer without the extensions", c.Type)
		}
	default:
		return 0, Violation("handshake message of type %d", c.Type)
	}
	dataLen := int(binary.BigEndian.Uint16(b[2:]))
	if dataLen > limit {
		return 0, Violation("%d bytes of private data, at most %d allowed", dataLen, limit)
	}
	if len(b) < ControlSize+dataLen {
		return 0, nil
	}
	if c.Data = b[ControlSize : ControlSize+dataLen]; c.Type == contextRequest {
		return ControlSize + dataLen, c.decodeContext()
	}
	return ControlSize + dataLen, nil
}

func (c *Control) decodeContext() error {
	if len(c.Data) < contextSize || binary.BigEndian.Uint16(c.Data) == 0 {
		return Violation("a request for a context that names none")
	}
	c.Type, c.Context, c.Data = Request, binary.BigEndian.Uint16(c.Data), c.Data[contextSize:]
	return nil
}

// decodeExtension takes any later version too: versions only add features.
func (c *Control) decodeExtension(b []byte) {
	features := Features(binary.BigEndian.Uint32(b[20:]))
	if string(b[8:15]) != extensionMagic || b[15] == 0 || features&FeatureExtended == 0 {
		return
	}
	c.Features = features
	if word := binary.BigEndian.Uint32(b[4:]); c.Type == Nack {
		c.Reason = Reason(word)
	} else {
		c.Window, c.Announcements = word, binary.BigEndian.Uint32(b[16:])
	}
}

// mustSwap applies the rule that frames are little-endian only if both markers
// are. A big-endian host therefore never swaps.
func mustSwap(marker []byte) bool {
	return !BigEndianHost() && binary.LittleEndian.Uint64(marker) != 1
}

// BigEndianHost reports this host's byte order.
func BigEndianHost() bool { return binary.NativeEndian.Uint16([]byte{0, 1}) == 1 }
