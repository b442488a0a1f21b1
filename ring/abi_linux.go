package ring

// Opcode is an IORING_OP_ value.
type Opcode uint8

// The opcodes that an [SQE] can be prepared for.
const (
	OpNop         Opcode = 0
	OpReadFixed   Opcode = 4
	OpWriteFixed  Opcode = 5
	OpPollAdd     Opcode = 6
	OpSendmsg     Opcode = 9
	OpRecvmsg     Opcode = 10
	OpAccept      Opcode = 13
	OpAsyncCancel Opcode = 14
	OpConnect     Opcode = 16
	OpRead        Opcode = 22
	OpWrite       Opcode = 23
	OpSend        Opcode = 26
	OpRecv        Opcode = 27
	OpSendZC      Opcode = 47
)

// CQE is a completion queue entry.
type CQE struct {
	UserData uint64
	Res      int32 // a count, a descriptor, or a negated errno
	Flags    uint32
}

// More reports IORING_CQE_F_MORE: another CQE follows for the same SQE.
func (c CQE) More() bool { return c.Flags&cqeMore != 0 }

// Notif reports IORING_CQE_F_NOTIF: the kernel has let go of a zero-copy
// send's buffer.
func (c CQE) Notif() bool { return c.Flags&cqeNotif != 0 }

// Copied reports, for a notification, that the kernel copied after all.
func (c CQE) Copied() bool { return c.Res < 0 }

const (
	setupCQSize    = 1 << 3
	setupSubmitAll = 1 << 7

	featSingleMmap = 1 << 0
	featNoDrop     = 1 << 1
	featFastPoll   = 1 << 5
	featNoIOWait   = 1 << 17

	enterGetEvents = 1 << 0
	enterNoIOWait  = 1 << 7

	sqeFixedFile = 1 << 0
	sqCQOverflow = 1 << 1

	cqeMore  = 1 << 1
	cqeNotif = 1 << 3

	sendFixedBuf      = 1 << 2
	sendZCReportUsage = 1 << 3

	registerProbe         = 8
	registerFiles2        = 13
	registerFilesUpdate2  = 14
	registerBuffers2      = 15
	registerBuffersUpdate = 16
	registerMaxWorkers    = 19
	registerNAPI          = 27
	unregisterNAPI        = 28
	rsrcRegisterSparse    = 1 << 0
	probeOpSupported      = 1 << 0

	offsetRings = 0
	offsetSQEs  = 0x10000000
)

type params struct {
	sqEntries, cqEntries, flags uint32
	_                           [2]uint32
	features                    uint32
	_                           [4]uint32
	sq                          struct {
		head, tail, _, _, flags, _, array, _ uint32
		_                                    uint64
	}
	cq struct {
		head, tail, _, _, _, cqes, _, _ uint32
		_                               uint64
	}
}

type probe struct {
	_   [16]byte
	ops [256]struct {
		_     uint16
		flags uint16
		_     uint32
	}
}

type rsrcRegister struct {
	nr, flags uint32
	_         [3]uint64
}

type rsrcUpdate struct {
	offset, _ uint32
	data, _   uint64
	nr, _     uint32
}

type napi struct {
	busyPollMicros uint32
	preferBusyPoll uint8
	_              [11]byte
}
