package ring

import (
	"encoding/binary"
	"math/bits"
	"unsafe"

	"golang.org/x/sys/unix"
)

// SQE is a submission queue entry. Call exactly one operation's method on a fresh
// one. The kernel owns the memory that a method is given until the last CQE.
type SQE struct {
	opcode   Opcode
	flags    uint8
	ioprio   uint16
	fd       int32
	off      uint64
	addr     uint64
	length   uint32
	opFlags  uint32
	userData uint64
	bufIndex uint16
	_        [22]byte
}

func (s *SQE) prepare(opcode Opcode, fd int, addr unsafe.Pointer, length int, flags uint32) {
	s.opcode, s.fd, s.addr, s.length, s.opFlags = opcode, int32(fd), uint64(uintptr(addr)), uint32(length), flags
}

func start(p []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(p)) }

// FixedFile makes a prepared operation use a registered file in place of its descriptor.
func (s *SQE) FixedFile(slot uint32) { s.flags, s.fd = sqeFixedFile, int32(slot) }

// FixedBuffer says that the memory of a prepared Send or Recv is part of the registered buffer in slot.
// Before Linux 7.2 that fails it with EINVAL.
func (s *SQE) FixedBuffer(slot uint16) { s.bufIndex, s.ioprio = slot, sendFixedBuf }

// At gives a prepared read or write its offset in the file, which is otherwise 0.
func (s *SQE) At(offset int64) { s.off = uint64(offset) }

// Nop does nothing but complete.
func (s *SQE) Nop() { s.opcode = OpNop }

// Send is send(2), with MSG_ flags.
func (s *SQE) Send(fd int, p []byte, flags uint32) { s.prepare(OpSend, fd, start(p), len(p), flags) }

// Recv is recv(2), with MSG_ flags.
func (s *SQE) Recv(fd int, p []byte, flags uint32) { s.prepare(OpRecv, fd, start(p), len(p), flags) }

// Sendmsg is sendmsg(2).
func (s *SQE) Sendmsg(fd int, msg *unix.Msghdr, flags uint32) {
	s.prepare(OpSendmsg, fd, unsafe.Pointer(msg), 1, flags)
}

// Recvmsg is recvmsg(2).
func (s *SQE) Recvmsg(fd int, msg *unix.Msghdr, flags uint32) {
	s.prepare(OpRecvmsg, fd, unsafe.Pointer(msg), 1, flags)
}

// Read is preadv2(2) for one buffer, with RWF_ flags.
func (s *SQE) Read(fd int, p []byte, flags uint32) { s.prepare(OpRead, fd, start(p), len(p), flags) }

// Write is pwritev2(2) for one buffer, with RWF_ flags.
func (s *SQE) Write(fd int, p []byte, flags uint32) { s.prepare(OpWrite, fd, start(p), len(p), flags) }

// WriteFixed writes p, part of the registered buffer in slot, with RWF_ flags.
func (s *SQE) WriteFixed(fd int, p []byte, slot uint16, flags uint32) {
	s.prepare(OpWriteFixed, fd, start(p), len(p), flags)
	s.bufIndex = slot
}

// ReadFixed reads into p, part of the registered buffer in slot, with RWF_ flags.
func (s *SQE) ReadFixed(fd int, p []byte, slot uint16, flags uint32) {
	s.prepare(OpReadFixed, fd, start(p), len(p), flags)
	s.bufIndex = slot
}

// SendZC sends p, part of the registered buffer in slot, without a copy. If its
// CQE has [CQE.More], p stays the kernel's until a second one with [CQE.Notif].
// A kernel that cannot say whether it copied fails it with EINVAL.
func (s *SQE) SendZC(fd int, p []byte, slot uint16, flags uint32) {
	s.prepare(OpSendZC, fd, start(p), len(p), flags)
	s.bufIndex, s.ioprio = slot, sendFixedBuf|sendZCReportUsage
}

// PollAdd completes once, when fd has one of the POLL events.
func (s *SQE) PollAdd(fd int, events uint32) {
	if binary.NativeEndian.Uint16([]byte{0, 1}) == 1 {
		events = bits.RotateLeft32(events, 16) // the field grew from 16 bits
	}
	s.prepare(OpPollAdd, fd, nil, 0, events)
}

// Accept is accept4(2), with SOCK_ flags and without the peer's address.
func (s *SQE) Accept(fd int, flags uint32) { s.prepare(OpAccept, fd, nil, 0, flags) }

// Connect is connect(2). The address is a struct sockaddr's bytes.
func (s *SQE) Connect(fd int, sockaddr []byte) {
	s.prepare(OpConnect, fd, start(sockaddr), 0, 0)
	s.off = uint64(len(sockaddr))
}

// AsyncCancel cancels the request with that user data.
func (s *SQE) AsyncCancel(userData uint64) { s.opcode, s.fd, s.addr = OpAsyncCancel, -1, userData }
