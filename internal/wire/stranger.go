package wire

// This file guesses what speaks to us when it is not libfabric's tcp provider.

const (
	rxmRequestSize = 24
	rxmNackSize    = 2
	rxmVersion     = 1
	rxmName        = "libfabric's tcp;ofi_rxm provider, which is a protocol of its own: use the tcp provider of 1.18 or later"
)

// wrongVersion explains a handshake by its first byte.
func wrongVersion(first byte) error {
	var guess string
	switch {
	case first == 0 || first == 2: // on a connected endpoint, and on a connectionless one
		guess = "; this looks like libfabric's sockets provider: use its tcp provider"
	case first == 0x15 || first == 0x16:
		guess = "; this looks like TLS"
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
