package pingpong

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
)

// libfabric's address formats, and Linux's address families and sockaddr sizes.
const (
	formatIPv4, familyIPv4, sizeIPv4 = 2, 2, 16
	formatIPv6, familyIPv6, sizeIPv6 = 3, 10, 28

	countSize = 10
)

// control is fi_pingpong's plain TCP connection. The tool takes each item with
// one read, so each is one write.
type control struct{ net.Conn }

func (c control) say(item []byte) error {
	_, err := c.Write(item)
	return err
}

func (c control) hear(size int) ([]byte, error) {
	item := make([]byte, size)
	if _, err := io.ReadFull(c, item); err != nil {
		return nil, fmt.Errorf("control connection: %w", err)
	}
	return item, nil
}

func (c control) expect(want []byte) error {
	got, err := c.hear(len(want))
	if err == nil && !bytes.Equal(got, want) {
		return fmt.Errorf("control connection: got %q, want %q", bytes.TrimRight(got, "\x00"), bytes.TrimRight(want, "\x00"))
	}
	return err
}

// converse passes the client's item and then the server's.
func (c control) converse(isClient bool, question, answer []byte) error {
	if isClient {
		if err := c.say(question); err != nil {
			return err
		}
		return c.expect(answer)
	}
	if err := c.expect(question); err != nil {
		return err
	}
	return c.say(answer)
}

func (c control) synchronize(isClient bool) error {
	return c.converse(isClient, []byte("q\x00"), []byte("a\x00"))
}

func (c control) compareCounts(isClient bool, count int) error {
	padded := make([]byte, countSize)
	copy(padded, strconv.Itoa(count))
	return c.converse(isClient, padded, []byte("cnt ok\x00"))
}

func (c control) sayAddress(address netip.AddrPort) error {
	format, family, size, offset := formatIPv4, familyIPv4, sizeIPv4, 4
	if address.Addr().Is6() {
		format, family, size, offset = formatIPv6, familyIPv6, sizeIPv6, 8
	}
	sockaddr := make([]byte, size)
	binary.NativeEndian.PutUint16(sockaddr, uint16(family))
	binary.BigEndian.PutUint16(sockaddr[2:], address.Port())
	copy(sockaddr[offset:], address.Addr().AsSlice())
	header := binary.NativeEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(size)), uint32(format))
	return c.say(append(header, sockaddr...))
}

// hearAddress goes by the length alone, since the format and the family are in
// the server's byte order.
func (c control) hearAddress() (netip.AddrPort, error) {
	header, err := c.hear(8)
	if err != nil {
		return netip.AddrPort{}, err
	}
	size := binary.BigEndian.Uint32(header)
	if size != sizeIPv4 && size != sizeIPv6 {
		return netip.AddrPort{}, fmt.Errorf("the server names an address of %d bytes; is it fi_pingpong -p tcp -e msg?", size)
	}
	sockaddr, err := c.hear(int(size))
	if err != nil {
		return netip.AddrPort{}, err
	}
	ip := netip.AddrFrom4([4]byte(sockaddr[4:]))
	if size == sizeIPv6 {
		ip = netip.AddrFrom16([16]byte(sockaddr[8:]))
	}
	// Neither of these means anything on this host.
	if ip.IsUnspecified() || (ip.Is6() && ip.IsLinkLocalUnicast()) {
		ip = ipOf(c.RemoteAddr())
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(sockaddr[2:])), nil
}

func ipOf(address net.Addr) netip.Addr {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}
