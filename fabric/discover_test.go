package fabric_test

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

func TestDiscoverAddresses(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	testenv.IP(t,
		"link add wide mtu 9000 type veth peer name bare",
		"link add off type veth peer name off2", "addr add 10.5.0.1/24 dev off",
		"link set wide addrgenmode none", "link set bare addrgenmode none",
		"link set wide up", "link set bare up",
		"addr add 10.1.0.1/24 dev wide", "addr add fd01::1/64 dev wide nodad",
		"addr add 169.254.0.1/16 dev bare", "addr add fe80::1/64 dev bare nodad",
	)
	for _, tc := range []struct {
		name, node string
		hints      fabric.Hints
		want       []string
	}{
		{"all that is up, loopback last, nothing link-local", "", fabric.Hints{},
			[]string{"wide 9000 10.1.0.1:7", "wide 9000 [fd01::1]:7", "lo 65536 127.0.0.1:7", "lo 65536 [::1]:7"}},
		{"one interface and version", "", fabric.Hints{Interface: "wide", IPVersion: 6}, []string{"wide 9000 [fd01::1]:7"}},
		{"a wildcard picks its version", "0.0.0.0", fabric.Hints{}, []string{"wide 9000 10.1.0.1:7", "lo 65536 127.0.0.1:7"}},
		{"link-local when asked", "", fabric.Hints{Interface: "bare", LinkLocal: true},
			[]string{"bare 1500 169.254.0.1:7", "bare 1500 [fe80::1%bare]:7"}},
		{"a peer", "10.1.0.9", fabric.Hints{}, []string{"wide 9000 10.1.0.1:0 to 10.1.0.9:7"}},
		{"a peer keeps its zone", "fe80::9%bare", fabric.Hints{}, []string{"bare 1500 [fe80::1%bare]:0 to [fe80::9%bare]:7"}},
		{"a peer by name", "localhost", fabric.Hints{IPVersion: 4}, []string{"lo 65536 127.0.0.1:0 to 127.0.0.1:7"}},
		{"a source keeps its zone", "fe80::1%bare", fabric.Hints{Listen: true}, []string{"bare 1500 [fe80::1%bare]:7"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			tc.hints.Type = fabric.MsgEndpoint
			infos, err := fabric.Discover(t.Context(), tc.node, "7", tc.hints)
			var got []string
			for _, info := range infos {
				text := fmt.Sprintf("%s %d %v", info.Route.Interface, info.MTU, info.Route.Addr)
				if info.PeerAddr.IsValid() {
					text += " to " + info.PeerAddr.String()
				}
				got = append(got, text)
			}
			if err != nil || !slices.Equal(got, tc.want) {
				t.Errorf("got %q, %v; want %q", got, err, tc.want)
			}
		})
	}

	_, err := fabric.Discover(t.Context(), "", "", fabric.Hints{Interface: "bare"})
	if !errors.Is(err, op.ErrUnsupported) || !strings.Contains(err.Error(), "Hints.LinkLocal") {
		t.Errorf("an interface with only link-local addresses: %v; want the hint that admits them", err)
	}
	if _, err := fabric.Discover(t.Context(), "10.9.0.9", "", fabric.Hints{}); !errors.Is(err, op.ErrUnreachable) {
		t.Errorf("a peer without a route: %v, want ErrUnreachable", err)
	}
	if _, err := fabric.Discover(t.Context(), "10.1.0.9", "", fabric.Hints{Listen: true}); !errors.Is(err, op.ErrInvalid) {
		t.Errorf("a source that is not ours: %v, want ErrInvalid", err)
	}
}

func TestDiscoverPutsAnInterfaceWithoutACarrierLast(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	testenv.IP(t,
		"link add unplugged type veth peer name down", "addr add 10.8.0.1/24 dev unplugged", "link set unplugged up",
		"link add live type veth peer name up2", "addr add 10.9.0.1/24 dev live", "link set live up", "link set up2 up",
	)
	eventually(t, "the kernel reports the carrier", func() bool { return must(net.InterfaceByName("live")).Flags&net.FlagRunning != 0 })
	var got []string
	for _, info := range must(fabric.Discover(t.Context(), "", "", fabric.Hints{Type: fabric.MsgEndpoint})) {
		got = append(got, info.Route.Interface)
	}
	if want := []string{"live", "lo", "unplugged"}; !slices.Equal(slices.Compact(got), want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDiscoverOffers(t *testing.T) {
	for _, tc := range []struct {
		name  string
		hints fabric.Hints
		want  []string
	}{
		{"both types", fabric.Hints{}, []string{"msg extended|tagged|atomics 2048", "rdm extended|tagged|atomics 0"}},
		{"one type", fabric.Hints{Type: fabric.RDMEndpoint}, []string{"rdm extended|tagged|atomics 0"}},
		{"a stock peer", fabric.Hints{StockPeer: true}, []string{"msg none 256", "rdm tagged 0"}},
		{"tags with a stock peer", fabric.Hints{StockPeer: true, Caps: cm.Tagged}, []string{"rdm tagged 0"}},
		{"private data", fabric.Hints{Limits: fabric.Limits{PrivateData: 2048}}, []string{"msg extended|tagged|atomics 2048"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			infos, err := fabric.Discover(t.Context(), "127.0.0.1", "", tc.hints)
			var got []string
			for _, info := range infos {
				got = append(got, fmt.Sprint(info.Type, info.Caps, info.Limits.PrivateData))
			}
			if err != nil || !slices.Equal(got, tc.want) {
				t.Errorf("got %q, %v; want %q", got, err, tc.want)
			}
		})
	}
}

func TestDiscoverNamesTheHintThatCannotBeMet(t *testing.T) {
	for want, hints := range map[string]fabric.Hints{
		"Hints.Interface = nope cannot be met; available: [lo]": {Interface: "nope"},

		"Hints.IPVersion = 6":            {IPVersion: 6},
		"Hints.Type = endpoint type 9":   {Type: 9},
		"Hints.Caps = atomics":           {Caps: cm.Atomics, StockPeer: true},
		"Hints.Limits.Segments = 5":      {Limits: fabric.Limits{Segments: 5}},
		"Hints.Limits.Inject = 4097":     {Limits: fabric.Limits{Inject: 4097}},
		"Hints.Limits.PrivateData = 257": {Limits: fabric.Limits{PrivateData: 257}, StockPeer: true},
	} {
		_, err := fabric.Discover(t.Context(), "127.0.0.1", "", hints)
		if !errors.Is(err, op.ErrUnsupported) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want ErrUnsupported with %q", err, want)
		}
	}
}
