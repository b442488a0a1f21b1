package wire

import "encoding/binary"

const (
	// MaxRails is how many rails each end may open for one lane.
	MaxRails = 8
	// StripeSize is the length of a Stripe's encoding.
	StripeSize = 4
	// InterlockSize is the length of an Interlock frame.
	InterlockSize = MinHeader + wordSize

	ticketSize = 2*wordSize + 1
)

// Slot names a further connection: the bulk lane itself, or a rail of either lane.
type Slot uint8

const (
	// BulkLane is the slot of the lane. Added to a rail's number, it makes that rail its own.
	BulkLane Slot = 0x80
	// RailNumbers bounds the numbers of rails. Those of the end that has dialled the first
	// connection run from 1 to MaxRails, and the other end's follow them.
	RailNumbers = 2*MaxRails + 1
)

// Rail returns the number of the slot's rail, or 0 if it is a lane.
func (s Slot) Rail() uint8 { return uint8(s &^ BulkLane) }

// Token is what an Invite gives, and a Join must show.
type Token [2]uint64

// Ticket is the private data of a Join.
type Ticket struct {
	Token Token
	Slot  Slot
}

// Encode returns t as private data.
func (t Ticket) Encode() []byte {
	b := binary.BigEndian.AppendUint64(nil, t.Token[0])
	return append(binary.BigEndian.AppendUint64(b, t.Token[1]), byte(t.Slot))
}

// DecodeTicket is the reverse of Encode.
func DecodeTicket(b []byte) (Ticket, error) {
	if len(b) != ticketSize {
		return Ticket{}, Violation("%d bytes of private data in a join, want %d", len(b), ticketSize)
	}
	return Ticket{Token{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[wordSize:])}, Slot(b[2*wordSize])}, nil
}

// Stripe says that the next Len bytes of a payload are the next on a rail.
type Stripe struct {
	Rail uint8
	Len  int
}

// Append adds s's encoding to b.
func (s Stripe) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint32(b, uint32(s.Rail)<<24|uint32(s.Len))
}

// DecodeStripe reads StripeSize bytes.
func DecodeStripe(b []byte) Stripe {
	return Stripe{b[0], int(binary.BigEndian.Uint32(b) & (1<<24 - 1))}
}
