package parse

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
)

// Address completes a name, an IPv4 address or an IPv6 address, with or without
// brackets and a port, to HOST:PORT. The host may be empty if a port is given.
func Address(text string, defaultPort uint16) (string, error) {
	host, port := strings.TrimSpace(text), strconv.Itoa(int(defaultPort))
	switch {
	case host == "":
		return "", fmt.Errorf("address %q is empty", text)
	case isIP(host):
	case strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]"):
		host = host[1 : len(host)-1]
	case strings.Contains(host, ":"):
		var err error
		if host, port, err = net.SplitHostPort(host); err != nil {
			return "", fmt.Errorf("address %q is not HOST, HOST:PORT or [IPv6]:PORT", text)
		}
	}
	if !isIP(host) && strings.ContainsFunc(host, isForeignToNames) {
		return "", fmt.Errorf("address %q: %q is neither a host name nor an IP address", text, host)
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", fmt.Errorf("address %q: port %q is not a number from 0 to 65535", text, port)
	}
	return net.JoinHostPort(host, port), nil
}

func isIP(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

func isForeignToNames(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(".-_", r)
}
