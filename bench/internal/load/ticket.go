package load

// ticket is an operation's id: its purpose in bits 0-7, its slot in the link's
// window in bits 8-31, and its link above.
type ticket uint64

type purpose uint8

const (
	transfer  purpose = iota // the measured operation, or the server's answer to it
	receive                  // of the peer's transfer
	readBack                 // of a write that is being verified
	signalOut                // the slot is the signal
	signalIn
	bulkTransfer // beside a latency test
)

func newTicket(p purpose, link, slot int) ticket {
	return ticket(link)<<32 | ticket(slot)<<8 | ticket(p)
}

func (t ticket) purpose() purpose    { return purpose(t) }
func (t ticket) slot() int           { return int(uint32(t) >> 8) }
func (t ticket) link() int           { return int(t >> 32) }
func (t ticket) as(p purpose) ticket { return t&^0xff | ticket(p) }
