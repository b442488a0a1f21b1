package rpc

import (
	"cmp"
	"log/slog"
	"slices"

	"github.com/ringfab/ringfab/fabric"
)

const (
	defaultMaxCalls          = 16 << 10
	defaultMaxCallsPerClient = 1 << 10
	defaultMaxBytes          = 1 << 30
	defaultMaxBytesPerClient = 64 << 20
)

// ServerConfig configures a [Server]. Only Handlers must be set. A client, for the limits, is one connection.
//
// The limits that are not set make room for those that are. A client then gets at most a quarter of
// MaxCalls and an eighth of MaxBytes, and MaxRequest fits into MaxBytesPerClient.
type ServerConfig struct {
	_ [0]func()

	// Handlers has the methods by name. The map is copied.
	Handlers map[string]Handler
	// Middleware wraps every handler. The first is the outermost.
	Middleware []func(next Handler) Handler
	// Domains share the clients: each new one goes to the domain that has the fewest. By
	// default a client stays on its listener's.
	Domains []*fabric.Domain

	// MaxRequest is the largest request, in bytes: 16 MiB by default. Loans do not count.
	MaxRequest int
	// MaxCalls is how many calls may be in flight: 16,384 by default. Further ones fail with [ErrOverloaded].
	MaxCalls int
	// MaxCallsPerClient is how many of them one client may have: 1,024 by default, at most 65,536. Further ones wait at the client.
	MaxCallsPerClient int
	// MaxBytes bounds the requests, the buffers and the replies of over 16 KiB that the server holds: 1 GiB
	// by default. Beyond it, calls that would add to them fail with [ErrOverloaded].
	MaxBytes int
	// MaxBytesPerClient bounds each of those three for one client: 64 MiB by default. Beyond it, the client's calls wait.
	MaxBytesPerClient int

	// Logger hears of handlers that panic, of clients that break the protocol, and of domains that fail.
	// It is [slog.Default] by default.
	Logger *slog.Logger
}

// withLimits fills in the limits that are zero, and checks them.
func (c ServerConfig) withLimits() (ServerConfig, error) {
	sizes := []int{c.MaxRequest, c.MaxCalls, c.MaxCallsPerClient, c.MaxBytes, c.MaxBytesPerClient}
	if slices.Min(sizes) < 0 || slices.Max(sizes) > maxSize {
		return c, invalid("limits from %d to %d, want 0 to %d", slices.Min(sizes), slices.Max(sizes), maxSize)
	}
	c.MaxCalls = cmp.Or(c.MaxCalls, max(defaultMaxCalls, 4*c.MaxCallsPerClient))
	c.MaxCallsPerClient = cmp.Or(c.MaxCallsPerClient, min(defaultMaxCallsPerClient, max(c.MaxCalls/4, 1)))
	c.MaxBytes = cmp.Or(c.MaxBytes, max(defaultMaxBytes, 8*c.MaxRequest, 8*c.MaxBytesPerClient))
	c.MaxBytesPerClient = cmp.Or(c.MaxBytesPerClient, max(min(defaultMaxBytesPerClient, c.MaxBytes/8), c.MaxRequest, 1))
	c.MaxRequest = cmp.Or(c.MaxRequest, min(defaultMaxSize, c.MaxBytesPerClient))
	switch {
	case c.MaxCallsPerClient > min(c.MaxCalls, maxWindow):
		return c, invalid("MaxCallsPerClient is %d, at most %d allowed", c.MaxCallsPerClient, min(c.MaxCalls, maxWindow))
	case c.MaxRequest > c.MaxBytesPerClient || c.MaxBytesPerClient > c.MaxBytes:
		return c, invalid("MaxRequest (%d) must fit into MaxBytesPerClient (%d), and that into MaxBytes (%d)", c.MaxRequest, c.MaxBytesPerClient, c.MaxBytes)
	}
	return c, nil
}
