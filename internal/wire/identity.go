package wire

import (
	"encoding/binary"
	"net/netip"
)

const (
	idSize           = 16
	introductionSize = idSize + wordSize
	claimSize        = greetingSize + introductionSize + 16
	contextSize      = 2
)

// ID tells a connectionless endpoint from all others, and from its own next run.
type ID [idSize]byte

// Card is the private data of an Introduction.
type Card struct {
	ID ID
	// Serial counts the connections that the server had made by then.
	Serial uint64
}

// Encode returns c as private data.
func (c Card) Encode() []byte { return binary.BigEndian.AppendUint64(c.ID[:], c.Serial) }

// DecodeCard is the reverse of Encode.
func DecodeCard(b []byte) (Card, error) {
	if len(b) != introductionSize || ID(b) == (ID{}) {
		return Card{}, Violation("an introduction of %d bytes, want %d with an id that is not zero", len(b), introductionSize)
	}
	return Card{ID(b), binary.BigEndian.Uint64(b[idSize:])}, nil
}

// Claim is the private data of the Request that follows an Introduction.
type Claim struct {
	Greeting
	Card               // the client's ID, with the server's Serial
	Source  netip.Addr // that the client has dialled from, as it sees it
	Context uint16     // that the client is, of a scalable endpoint; left out if 0
}

// Encode returns c as private data.
func (c Claim) Encode() []byte {
	source := c.Source.As16()
	b := append(append(c.Greeting.Encode(), c.Card.Encode()...), source[:]...)
	if c.Context != 0 {
		b = binary.BigEndian.AppendUint16(b, c.Context)
	}
	return b
}

// DecodeClaim is the reverse of Encode.
func DecodeClaim(b []byte) (c Claim, err error) {
	if len(b) == claimSize+contextSize {
		c.Context = binary.BigEndian.Uint16(b[claimSize:])
	} else if len(b) != claimSize {
		return c, Violation("%d bytes of private data after an introduction, want %d", len(b), claimSize)
	}
	c.Greeting, _ = DecodeGreeting(b[:greetingSize]) // only its length can be wrong
	c.Card, err = DecodeCard(b[greetingSize:][:introductionSize])
	c.Source = netip.AddrFrom16([16]byte(b[greetingSize+introductionSize:])).Unmap()
	return c, err
}
