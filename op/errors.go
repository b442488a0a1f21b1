package op

import (
	"errors"
	"fmt"
)

// Why a call was refused. A refused call keeps none of its buffers.
var (
	// ErrQueueFull is the one passing error: read completions, then post again.
	ErrQueueFull = errors.New("queue full")
	// ErrInvalid reports a bad argument or configuration.
	ErrInvalid = errors.New("invalid argument")
	// ErrUnsupported reports what this system or this peer cannot do. It is
	// [errors.ErrUnsupported].
	ErrUnsupported = errors.ErrUnsupported
	// ErrClosed reports the use of something after its Close.
	ErrClosed = errors.New("closed")
	// ErrUnknownPeer reports a [Peer] that is not in the address table.
	ErrUnknownPeer = errors.New("unknown peer")
	// ErrDraining refuses a send to a peer that has asked for no more messages, and
	// ends that peer's receives once it has had the last. The connection lives on
	// until one side shuts it down. It matches [ErrShutdown].
	ErrDraining = fmt.Errorf("draining: %w", ErrShutdown)
)

// Why one operation failed. Its connection lives on, unless Close was the cause,
// or the peer is libfabric and an access was refused.
var (
	// ErrCanceled ends an operation that Cancel or Close took back.
	ErrCanceled = errors.New("canceled")
	// ErrTruncated ends a receive that holds only the start of its message.
	ErrTruncated = errors.New("message truncated")

	// ErrAccess matches each of the ways in which a peer refuses an access.
	ErrAccess = errors.New("remote access refused")
	// ErrBadKey means that no open region has the key, for this peer.
	ErrBadKey = fmt.Errorf("%w: no such key", ErrAccess)
	// ErrOutOfBounds means that the range leaves its region.
	ErrOutOfBounds = fmt.Errorf("%w: out of bounds", ErrAccess)
	// ErrDenied means that the region, or its memory, does not allow the access.
	ErrDenied = fmt.Errorf("%w: permission denied", ErrAccess)
	// ErrMisaligned means that an atomic's word is not aligned to its size, or a
	// write to a file with O_DIRECT not to the multiple that the error names.
	ErrMisaligned = fmt.Errorf("%w: misaligned", ErrAccess)
	// ErrFile means that the file behind the peer's region has failed. The error also wraps
	// the cause, such as syscall.ENOSPC or syscall.EIO. That is io.ErrUnexpectedEOF
	// if the file has shrunk, and os.ErrClosed if the peer's program has closed it.
	ErrFile = fmt.Errorf("%w: the region's file has failed", ErrAccess)
)

// How far an outgoing operation got. One that is cut off, by a cancel, a
// context or the end of its connection, wraps one of these beside the cause.
var (
	// ErrNotSent means that the operation has no effect at the peer.
	ErrNotSent = errors.New("not sent")
	// ErrOutcomeUnknown means that it may take effect, or may have already.
	ErrOutcomeUnknown = errors.New("outcome unknown")
)

// Why a connection failed or ended. These are final for that connection.
var (
	// ErrShutdown is the orderly end, begun by either side.
	ErrShutdown = errors.New("connection shut down")
	// ErrRejected means that the peer's application said no. Its private data
	// is in the cm.RejectedError that wraps this.
	ErrRejected = errors.New("connection rejected")
	// ErrNoListener means that nobody listens at the address.
	ErrNoListener = errors.New("nobody is listening")
	// ErrUnreachable means that there is no route to the address.
	ErrUnreachable = errors.New("peer unreachable")
	// ErrTimedOut means that the peer fell silent for longer than configured.
	ErrTimedOut = errors.New("peer timed out")
	// ErrReset means that the peer died, or closed without a shutdown.
	ErrReset = errors.New("connection reset")
	// ErrProtocol means that the peer sent what the wire protocol forbids.
	ErrProtocol = errors.New("protocol error")
	// ErrTLS means that a TLS handshake has failed, that only one side uses TLS, or that the stream
	// was altered. It wraps the error of crypto/tls or of a callback, if there is one.
	ErrTLS = errors.New("TLS failure")
	// ErrNotOffered means that the peer lacks a required capability.
	ErrNotOffered = errors.New("capability not offered")
)
