// Package rpc makes calls over a fabric: a request, a reply, and bulk data that the handler
// moves by itself.
//
// A [Client] calls a named method from any number of goroutines. A [Server] runs each call's
// [Handler] on a goroutine of its own. Requests and replies are bytes, and a [Method] adds a codec.
//
// A call can lend memory or a range of a file. The handler pulls from the [Loan] or pushes to it, with no
// copy in between, until the call returns.
//
// A call that fails has one of three outcomes:
//
//   - It wraps [op.ErrNotSent]. No handler has run, so the call is safe to repeat.
//   - It wraps an [*Error]. The handler has run, and has returned that.
//   - It wraps [op.ErrOutcomeUnknown]. The handler may have run, or may still be running.
//
// The first and the last also wrap the cause, such as [ErrOverloaded], [op.ErrDraining],
// [op.ErrReset] or [context.DeadlineExceeded].
//
// docs/rpc.md is the manual, and has the wire format.
package rpc
