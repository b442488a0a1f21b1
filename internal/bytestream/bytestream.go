// Package bytestream is how package netconn reaches what it needs of an endpoint
// beyond the public API, to behave as a socket does.
package bytestream

import "context"

// MaxMessage is the most bytes of a stream in one message.
const MaxMessage = 32 << 10

// Endpoint carries a stream of bytes as untagged messages.
type Endpoint interface {
	// Send sends p, or one empty message if p is empty. It succeeds only once the
	// bytes would arrive even if the process exited. If ctx ends first, it counts
	// exactly those that go on without it.
	Send(ctx context.Context, p []byte) (int, error)
	// Recv receives one message. An ended ctx is not counted as an error.
	Recv(ctx context.Context, p []byte) (int, error)
	// Close ends the stream without waiting: the endpoint shuts down and closes in
	// the background. An error says that the connection had already broken.
	Close() error
}

// Of returns that view of a *fabric.Endpoint. Package fabric sets it.
var Of func(endpoint any) Endpoint
