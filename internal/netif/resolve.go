package netif

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ringfab/ringfab/op"
)

// Resolve returns the addresses, at least one, that "host:port" stands for.
// Literals need no system call.
func Resolve(ctx context.Context, addr string) ([]netip.AddrPort, error) {
	host, service, err := net.SplitHostPort(addr)
	if err != nil {
		cause := err.Error()
		if bad, ok := errors.AsType[*net.AddrError](err); ok {
			cause = bad.Err // without the address, which we quote ourselves
		}
		return nil, fmt.Errorf("%w: address %q: %s; want host:port or [host]:port", op.ErrInvalid, addr, cause)
	}
	port, err := Port(ctx, service)
	if err != nil {
		return nil, fmt.Errorf("address %q: %w", addr, err)
	}
	hosts, err := Hosts(ctx, host)
	if err != nil {
		return nil, fmt.Errorf("address %q: %w", addr, err)
	}
	addrs := make([]netip.AddrPort, len(hosts))
	for i, ip := range hosts {
		addrs[i] = netip.AddrPortFrom(ip, port)
	}
	return addrs, nil
}

// Interleave orders addresses so that the IP versions take turns, and keeps the order
// within each. Then one version that is broken delays a dial by only one attempt.
func Interleave(addrs []netip.AddrPort) []netip.AddrPort {
	var first, other []netip.AddrPort
	for _, addr := range addrs {
		if addr.Addr().Is4() == addrs[0].Addr().Is4() {
			first = append(first, addr)
		} else {
			other = append(other, addr)
		}
	}
	mixed := make([]netip.AddrPort, 0, len(addrs))
	for ; len(first) > 0 && len(other) > 0; first, other = first[1:], other[1:] {
		mixed = append(mixed, first[0], other[0])
	}
	return slices.Concat(mixed, first, other)
}

// Port returns the TCP port with this number or name, and 0 for the empty string.
func Port(ctx context.Context, service string) (uint16, error) {
	if service == "" {
		return 0, nil
	}
	if strings.Trim(service, "+-0123456789") == "" {
		port, err := strconv.ParseUint(service, 10, 16)
		if err != nil {
			return 0, fmt.Errorf("%w: port %q is not between 0 and 65535", op.ErrInvalid, service)
		}
		return uint16(port), nil
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return 0, fmt.Errorf("%w: port %q is neither a number nor a known service", op.ErrInvalid, service)
	}
	return uint16(port), nil
}

// Hosts returns the addresses, at least one, of a literal or a name. The empty
// string stands for the unspecified address of each IP version, IPv4 first.
func Hosts(ctx context.Context, host string) ([]netip.Addr, error) {
	if host == "" {
		return []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}, nil
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		if ip = ip.Unmap(); lacksZone(ip) {
			return nil, errNoZone(ip)
		}
		return []netip.Addr{ip}, nil
	}
	// No name looks like these, and some resolvers would read "10.1" as 10.0.0.1.
	if strings.ContainsAny(host, ":%") || strings.Trim(host, ".0123456789") == "" {
		return nil, fmt.Errorf("%w: host %q is not a valid IP address", op.ErrInvalid, host)
	}

	found, err := net.DefaultResolver.LookupIPAddr(ctx, host)
	if err != nil {
		return nil, fmt.Errorf("%w: host %q: %w", op.ErrUnreachable, host, err)
	}
	var hosts []netip.Addr
	for _, each := range found {
		ip, _ := netip.AddrFromSlice(each.IP)
		if ip = ip.Unmap().WithZone(each.Zone); !lacksZone(ip) && !slices.Contains(hosts, ip) {
			hosts = append(hosts, ip)
		}
	}
	if hosts == nil {
		return nil, fmt.Errorf("%w: host %q has only link-local addresses without a zone", op.ErrUnreachable, host)
	}
	return hosts, nil
}

// needsZone reports whether ip means something only together with an interface.
func needsZone(ip netip.Addr) bool { return ip.Is6() && ip.IsLinkLocalUnicast() }

func lacksZone(ip netip.Addr) bool { return needsZone(ip) && ip.Zone() == "" }

func errNoZone(ip netip.Addr) error {
	return fmt.Errorf("%w: link-local address %q needs a zone, as in %v", op.ErrInvalid, ip, ip.WithZone("eth0"))
}
