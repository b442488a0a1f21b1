package netif_test

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/ringfab/ringfab/internal/netif"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

// twoInterfaces sets up left and right, which share a link-local address.
func twoInterfaces(t *testing.T) {
	t.Helper()
	testenv.IP(t,
		"link add left index 11 type veth peer name right index 12",
		"link set left addrgenmode none", "link set right addrgenmode none",
		"link set left up", "link set right up",
		"addr add 10.1.0.1/24 dev left", "addr add 10.2.0.1/24 dev right",
		"addr add fd01::1/64 dev left nodad",
		"addr add fe80::1/64 dev left nodad", "addr add fe80::1/64 dev right nodad",
		"route add 10.3.0.0/24 dev right src 10.1.0.1",
		"route add prohibit 10.4.0.0/24",
	)
}

func checkLocal(t *testing.T, got netif.Local, err error, want string, wantErr error) {
	t.Helper()
	if !errors.Is(err, wantErr) {
		t.Fatalf("error %v, want %v", err, wantErr)
	}
	if text := got.Interface.Name + " " + got.Addr.String(); err == nil && text != want {
		t.Errorf("got %s, want %s", text, want)
	}
}

func TestOwner(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	twoInterfaces(t)
	for _, tc := range []struct {
		name, ip, want string
		err            error
	}{
		{name: "IPv4", ip: "10.2.0.1", want: "right 10.2.0.1"},
		{name: "IPv6", ip: "fd01::1", want: "left fd01::1"},
		{name: "mapped IPv4", ip: "::ffff:10.1.0.1", want: "left 10.1.0.1"},
		{name: "all of 127/8 is ours", ip: "127.9.9.9", want: "lo 127.9.9.9"},
		{name: "a zone's name decides", ip: "fe80::1%right", want: "right fe80::1%right"},
		{name: "a zone's number decides", ip: "fe80::1%11", want: "left fe80::1%11"},
		{name: "a neighbour is not ours", ip: "10.1.0.2", err: op.ErrInvalid},
		{name: "the wildcard has no interface", ip: "0.0.0.0", err: op.ErrInvalid},
		{name: "unknown zone", ip: "fe80::1%gone", err: op.ErrInvalid},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got, err := netif.Owner(netip.MustParseAddr(tc.ip))
			checkLocal(t, got, err, tc.want, tc.err)
		})
	}
}

func TestTowards(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	twoInterfaces(t)
	for _, tc := range []struct {
		name, peer, source, want string
		err                      error
	}{
		{name: "loopback", peer: "127.0.0.1", want: "lo 127.0.0.1"},
		{name: "the IPv4 wildcard is loopback", peer: "0.0.0.0", want: "lo 127.0.0.1"},
		{name: "the IPv6 wildcard is loopback", peer: "::", want: "lo ::1"},
		{name: "IPv4 neighbour", peer: "10.2.0.9", want: "right 10.2.0.1"},
		{name: "IPv6 neighbour", peer: "fd01::9", want: "left fd01::1"},
		{name: "our own address", peer: "10.2.0.1", want: "right 10.2.0.1"},
		{name: "the source lives on another interface", peer: "10.3.0.9", want: "right 10.1.0.1"},
		{name: "chosen source", peer: "10.2.0.9", source: "10.1.0.1", want: "right 10.1.0.1"},
		{name: "wildcard source", peer: "10.2.0.9", source: "0.0.0.0", want: "right 10.2.0.1"},
		{name: "the zone decides", peer: "fe80::9%right", want: "right fe80::1%right"},
		{name: "no route", peer: "10.9.0.9", err: op.ErrUnreachable},
		{name: "no IPv6 route", peer: "fd09::9", err: op.ErrUnreachable},
		{name: "prohibited", peer: "10.4.0.9", err: op.ErrUnreachable},
		{name: "no zone", peer: "fe80::9", err: op.ErrInvalid},
		{name: "multicast", peer: "224.0.0.9", err: op.ErrInvalid},
		{name: "foreign source", peer: "10.2.0.9", source: "10.2.0.8", err: op.ErrInvalid},
		{name: "mixed versions", peer: "10.2.0.9", source: "fd01::1", err: op.ErrInvalid},
		{name: "no peer", err: op.ErrInvalid},
	} {
		t.Run(tc.name, func(t *testing.T) {
			peer, _ := netip.ParseAddr(tc.peer)
			source, _ := netip.ParseAddr(tc.source)
			got, err := netif.Towards(peer, source)
			checkLocal(t, got, err, tc.want, tc.err)
		})
	}
}
