package record

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"slices"
	"testing"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

var nodeTLS = testenv.NewAuthority().Config("node")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// newPair returns sessions whose handshake has succeeded.
func newPair(t rapid.TB) (client, server *Session) {
	addr := netip.MustParseAddrPort("127.0.0.1:1")
	config, err := NewConfig(nodeTLS)
	if err != nil {
		t.Fatal(err)
	}
	client, server = config.Client(addr, addr, addr.Addr(), nil), config.Server(addr, addr)
	var flight []byte
	for _, s := range []*Session{client, server, client, server} {
		s.pipe.in, s.handshake.places = flight, make(chan struct{}, 1)
		if s.step(s.handshake); s.handshake.err != nil {
			t.Fatal(s.handshake.err)
		}
		_, flight = s.pipe.take()
	}
	if n, rest, _, err := client.open([][]byte{make([]byte, 1)}, flight); n != 0 || len(rest) != 0 || err != nil { // its tickets
		t.Fatalf("the handshake has ended in %d bytes and %v", n, err)
	}
	return client, server
}

func sealAll(t rapid.TB, s *Session, bufs ...[]byte) []byte {
	n := len(slices.Concat(bufs...))
	sealed, taken, err := s.seal(make([]byte, sealedSize(n)), bufs, n, new([maxPlain]byte))
	if taken != n || err != nil {
		t.Fatalf("%d of %d bytes were sealed: %v", taken, n, err)
	}
	return sealed
}

func TestBytesSurviveAnySplitOfBuffersAndRecords(t *testing.T) {
	size := rapid.OneOf(rapid.IntRange(1, 40), rapid.IntRange(maxPlain-2, maxPlain+2), rapid.IntRange(1, 3*maxPlain))
	rapid.Check(t, func(t *rapid.T) {
		client, server := newPair(t)
		var bufs [][]byte
		for i, n := range rapid.SliceOfN(size, 1, 8).Draw(t, "sent") {
			bufs = append(bufs, bytes.Repeat([]byte{byte(i), 0, 1}, n)[:n])
		}
		sealed := append(sealAll(t, client, bufs...), client.closeNotify()...)
		var got, held []byte
		for err := error(nil); !errors.Is(err, io.EOF); {
			if !server.canOpen(held) {
				n := min(size.Draw(t, "arrives"), len(sealed))
				if n == 0 {
					t.Fatalf("the stream has no end, after %v", err)
				}
				held, sealed = append(held, sealed[:n]...), sealed[n:]
			}
			var n int
			into := make([]byte, 1+size.Draw(t, "room"))
			n, held, _, err = server.open([][]byte{into[:1], into[1:]}, held)
			got = append(got, into[:n]...)
		}
		if !bytes.Equal(got, slices.Concat(bufs...)) {
			t.Fatalf("%d bytes came, and are not those that were sent", len(got))
		}
	})
}

func TestSmallBuffersShareARecord(t *testing.T) {
	client, _ := newPair(t)
	if sealed := sealAll(t, client, slices.Repeat([][]byte{make([]byte, 80)}, 200)...); firstRecord(sealed) != len(sealed) {
		t.Errorf("the first record has %d of %d bytes", firstRecord(sealed), len(sealed))
	}
}

func TestNoBitOfARecordCanChange(t *testing.T) {
	const text = "authentic"
	for bit := range 8 * sealedSize(len(text)) {
		client, server := newPair(t)
		first, second := sealAll(t, client, []byte(text)), sealAll(t, client, []byte(text))
		second[bit/8] ^= 1 << (bit % 8)
		into := make([]byte, 100)
		n, _, _, err := server.open([][]byte{into}, slices.Concat(first, second, make([]byte, maxRecord)))
		if !errors.Is(err, op.ErrTLS) || n != len(text) || string(bytes.TrimRight(into, "\x00")) != text {
			t.Fatalf("with bit %d changed, %q came, and then %v", bit, into, err)
		}
	}
}

func TestOnlyWholeRecordsCountAsWritten(t *testing.T) {
	const plain = 2*maxPlain + 10
	for written, want := range map[int]int{
		0: plain, fullRecord - 1: plain, fullRecord: maxPlain + 10, 2 * fullRecord: 10, sealedSize(plain) - 1: 10, sealedSize(plain): 0,
	} {
		if got := (&Channel{runPlain: plain, runWritten: written}).unwritten(); got != want {
			t.Errorf("after %d bytes, %d are unwritten, want %d", written, got, want)
		}
	}
}
