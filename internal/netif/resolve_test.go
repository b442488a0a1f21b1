package netif_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/internal/netif"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

func TestResolveLiterals(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context()) // a lookup would fail on it
	cancel()
	for addr, want := range map[string]string{
		"127.0.0.1:80":          "[127.0.0.1:80]",
		"127.0.0.1:":            "[127.0.0.1:0]",
		"[::1]:65535":           "[[::1]:65535]",
		"[::ffff:127.0.0.1]:80": "[127.0.0.1:80]",
		"[fe80::1%eth7]:80":     "[[fe80::1%eth7]:80]",
		":7":                    "[0.0.0.0:7 [::]:7]",
	} {
		if got, err := netif.Resolve(ended, addr); err != nil || fmt.Sprint(got) != want {
			t.Errorf("Resolve(%q) = %v, %v; want %s", addr, got, err, want)
		}
	}
}

func TestResolveQuotesABadAddress(t *testing.T) {
	for addr, cause := range map[string]string{
		"":                "missing port",
		"127.0.0.1":       "missing port",
		"::1:80":          "too many colons",
		"127.0.0.1:65536": "between 0 and 65535",
		"127.0.0.1:-1":    "between 0 and 65535",
		"127.0.0.1:nope":  "known service",
		"127.0.0.256:80":  "not a valid IP address",
		"127.1:80":        "not a valid IP address",
		"[::g]:80":        "not a valid IP address",
		"[fe80::1]:80":    "needs a zone",
	} {
		_, err := netif.Resolve(t.Context(), addr)
		if !errors.Is(err, op.ErrInvalid) || !strings.Contains(err.Error(), strconv.Quote(addr)) || !strings.Contains(err.Error(), cause) {
			t.Errorf("Resolve(%q): %v; want ErrInvalid with the address and %q", addr, err, cause)
		}
	}
}

func TestResolveNames(t *testing.T) {
	if !testenv.InNamespace(t) { // so that no query leaves this host
		return
	}
	got, err := netif.Resolve(t.Context(), "localhost:https")
	if want := netip.MustParseAddrPort("127.0.0.1:443"); err != nil || !slices.Contains(got, want) {
		t.Errorf("localhost:https = %v, %v; want %v among them", got, err, want)
	}
	_, err = netif.Resolve(t.Context(), "nobody.invalid:80")
	if !errors.Is(err, op.ErrUnreachable) || !strings.Contains(err.Error(), `"nobody.invalid"`) {
		t.Errorf("an unknown name: %v; want ErrUnreachable with the name", err)
	}
}

func TestInterleave(t *testing.T) {
	parse := func(text string) (addrs []netip.AddrPort) {
		for field := range strings.FieldsSeq(text) {
			addrs = append(addrs, netip.AddrPortFrom(netip.MustParseAddr(field), 7))
		}
		return addrs
	}
	for given, want := range map[string]string{
		"::1 ::2 ::3 10.0.0.1":          "::1 10.0.0.1 ::2 ::3",
		"10.0.0.1 10.0.0.2 ::1 ::2 ::3": "10.0.0.1 ::1 10.0.0.2 ::2 ::3",
		"10.0.0.2 10.0.0.1":             "10.0.0.2 10.0.0.1",
	} {
		if got := netif.Interleave(parse(given)); !slices.Equal(got, parse(want)) {
			t.Errorf("%s became %v, want %s", given, got, want)
		}
	}
}
