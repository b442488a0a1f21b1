package parse

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ringfab/ringfab/fabric"
)

// Rails reads a number of flows on one path, or a comma-separated list of
// [LOCAL=]REMOTE. Both are IP addresses, and REMOTE may have a port.
func Rails(text string) ([]fabric.Rail, error) {
	items := strings.Split(text, ",")
	count, notNumber := strconv.Atoi(strings.TrimSpace(text))
	if notNumber != nil {
		count = len(items)
	}
	if count < 1 || count > fabric.MaxRails {
		return nil, fmt.Errorf("%q is not from 1 to %d rails", text, fabric.MaxRails)
	}
	rails := make([]fabric.Rail, count)
	for i := 0; notNumber != nil && i < count; i++ {
		var ok bool
		if rails[i], ok = rail(items[i]); !ok {
			return nil, fmt.Errorf("%q is neither a count nor [LOCAL=]REMOTE[:PORT] with IP addresses", items[i])
		}
		if local := rails[i].Local; local.IsValid() && local.Is4() != rails[i].Remote.Addr().Is4() {
			return nil, fmt.Errorf("%q mixes IPv4 and IPv6", items[i])
		}
	}
	return rails, nil
}

func rail(text string) (r fabric.Rail, ok bool) {
	if local, remote, hasLocal := strings.Cut(text, "="); hasLocal {
		if r.Local, text = bareIP(local), remote; !r.Local.IsValid() {
			return r, false
		}
	}
	var err error
	if r.Remote, err = netip.ParseAddrPort(strings.TrimSpace(text)); err != nil {
		r.Remote = netip.AddrPortFrom(bareIP(text), 0)
	}
	return r, r.Remote.IsValid()
}

// bareIP reads an address with or without brackets. It returns the zero value for other text.
func bareIP(text string) netip.Addr {
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	ip, _ := netip.ParseAddr(text)
	return ip
}

// FormatRails writes the addresses of rails that [Rails] has read, or nothing for a
// count. Spaces separate them, so that a CSV cell needs no quotes.
func FormatRails(rails []fabric.Rail) string {
	var words []string
	for _, r := range rails {
		if !r.Remote.IsValid() {
			continue
		}
		word := r.Remote.Addr().String()
		if r.Remote.Port() != 0 {
			word = r.Remote.String()
		}
		if r.Local.IsValid() {
			word = r.Local.String() + "=" + word
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}
