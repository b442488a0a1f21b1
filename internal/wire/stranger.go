package wire

import (
	"fmt"

	"github.com/ringfab/ringfab/op"
)

// This file guesses what speaks to us when it is not libfabric's tcp provider.

const (
	rxmRequestSize = 24
	rxmNackSize    = 2
	rxmVersion     = 1
	rxmName        = "libfabric's tcp;ofi_rxm provider, which is a protocol of its own: use the tcp provider of 1.18 or later, or the net provider of 1.17"
)

// The types of the records that TLS can begin with.
const tlsAlert, tlsHandshake = 0x15, 0x16

// NeedsTLS is what a listener with TLS tells a client without: the alert unexpected_message.
const NeedsTLS = "\x15\x03\x03\x00\x02\x02\x0a"

// LacksTLS returns what a listener without TLS tells a client with.
func LacksTLS() []byte {
	return (&Control{Type: Nack, Features: FeatureExtended, Reason: NotOffered}).Append(nil)
}

// IsTLS judges a peer by its first byte.
func IsTLS(first byte) bool { return first == tlsAlert || first == tlsHandshake }

// wrongVersion explains a handshake by its first byte.
func wrongVersion(first byte) error {
	var guess string
	switch {
	case first == 0 || first == 2: // on a connected endpoint, and on a connectionless one
		guess = "; this looks like libfabric's sockets provider: use its tcp provider"
	case IsTLS(first):
		return fmt.Errorf("%w: %w: the peer speaks TLS, and this end has no TLS configuration", op.ErrProtocol, op.ErrTLS)
	case first >= 'A' && first <= 'Z':
		guess = "; this looks like a text protocol, such as HTTP or SSH"
	}
	return Violation("handshake version %d, want %d%s", first, version, guess)
}

// wrongGreeting explains private data that is not a greeting.
func wrongGreeting(data []byte) error {
	if len(data) == rxmRequestSize && data[0] == rxmVersion {
		return Violation("the peer looks like %s", rxmName)
	}
	return Violation("%d bytes of private data, but a connectionless endpoint sends %d; the peer may be a connected endpoint", len(data), greetingSize)
}

// CheckNack returns an error if the data with which a greeting is refused shows that the
// server could never take one.
func CheckNack(data []byte) error {
	if len(data) == rxmNackSize && data[0] == rxmVersion {
		return Violation("the server looks like %s", rxmName)
	}
	return nil
}
