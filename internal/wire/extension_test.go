package wire_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// golden returns the pinned encodings, by name. Released peers speak them, so
// lines may be added to the file but never changed.
func golden(t *testing.T) map[string][]byte {
	t.Helper()
	text, err := os.ReadFile("testdata/extensions-v1.golden")
	if err != nil {
		t.Fatal(err)
	}
	all := map[string][]byte{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] != "#" {
			all[fields[0]] = unhex(t, strings.Join(fields[1:], ""))
		}
	}
	return all
}

func TestExtensionFramesAreFixed(t *testing.T) {
	pinned, word := golden(t), []wire.IOV{{Addr: 1, Len: 8, Key: 2}}
	for name, h := range map[string]wire.Header{
		"atomic":        {Op: wire.Atomic, Code: 10, IOVs: []wire.IOV{{Addr: 1, Len: 8, Key: 2}}, Value: 3, Compare: 4},
		"answer":        {Op: wire.Answer, Code: uint8(wire.Misaligned), Value: 5},
		"refuse":        {Op: wire.Refuse, Flags: wire.FlagAck, Code: uint8(wire.OutOfBounds), Value: 6, Count: 1},
		"credit":        {Op: wire.Credit, Count: 1 << 20},
		"goodbye":       {Op: wire.Goodbye},
		"farewell":      {Op: wire.Farewell},
		"drain":         {Op: wire.Drain},
		"drained":       {Op: wire.Drained},
		"heartbeat":     {Op: wire.Heartbeat, Count: 1000},
		"confirm":       {Op: wire.Confirm},
		"withdraw":      {Op: wire.Withdraw, Code: 7},
		"announce":      {Op: wire.Announce, Flags: wire.FlagUntagged, Code: 7, Count: 1 << 32},
		"wide-announce": {Op: wire.Announce, Flags: wire.FlagWide, Tag: 5, Count: 6, Value: 256},
		"wide-clear":    {Op: wire.Clear, Flags: wire.FlagWide, Value: 256},
		"wide-withdraw": {Op: wire.Withdraw, Flags: wire.FlagWide, Value: 256},
		"paid-body":     {Op: wire.Body, Flags: wire.FlagWide | wire.FlagPaid, Payload: 6, Value: 256},
		"trailer":       {Op: wire.ReadResponse, Flags: wire.FlagTrailer, Payload: 0x1001},
		"interlock":     {Op: wire.Interlock, Count: 7},
		"knock":         {Op: wire.Knock},
		"invite":        {Op: wire.Invite, Code: 1, Value: 1, Count: 2},
		"joined":        {Op: wire.Joined, Code: 1, Count: uint64(wire.BulkLane + 2)},
		"defer":         {Op: wire.Defer, Code: wire.DeferReads, Count: 3},
		"piece":         {Op: wire.Piece, Count: 7, Payload: 8},
		"outcome":       {Op: wire.Outcome, Code: 9, Count: 7},
		"abandon":       {Op: wire.Abandon, Count: 7},
		"last-part":     {Op: wire.Write, Flags: wire.FlagWide | wire.FlagLoose | wire.FlagUnordered, IOVs: []wire.IOV{{Addr: 1, Len: 8, Key: 2}}, Value: 3, Payload: 8},
		"in-order":      {Op: wire.ReadRequest, Flags: wire.FlagInOrder, IOVs: []wire.IOV{{Addr: 1, Len: 8, Key: 2}}},
		"vector":        {Op: wire.Vector, Flags: wire.FlagFetch, Code: wire.Multiply, IOVs: []wire.IOV{{Addr: 1, Len: 16, Key: 2}}, Value: uint64(wire.Float64), Payload: 16},
		"striped":       {Op: wire.Msg, Flags: wire.FlagStriped, Payload: 64 << 10},

		"probe":                   {Op: wire.Write, IOVs: []wire.IOV{}},
		"flush":                   {Op: wire.Write, Flags: wire.FlagAck, IOVs: []wire.IOV{}},
		"durable":                 {Op: wire.Write, Flags: wire.FlagCommit, IOVs: word, Payload: 8},
		"loose":                   {Op: wire.Write, Flags: wire.FlagAck | wire.FlagLoose, IOVs: word, Payload: 8},
		"unordered":               {Op: wire.ReadRequest, Flags: wire.FlagUnordered, IOVs: word},
		"last-part-with-data":     {Op: wire.Write, Flags: wire.FlagData | wire.FlagWide, Data: 4, IOVs: word, Value: 3, Payload: 8},
		"wide-announce-with-data": {Op: wire.Announce, Flags: wire.FlagData | wire.FlagWide, Data: 4, Tag: 5, Count: 6, Value: 256},
		"wide-body":               {Op: wire.Body, Flags: wire.FlagWide, Payload: 6, Value: 256},
		"defer-writes":            {Op: wire.Defer, Code: wire.DeferWrites, Count: 3},
		"plain-vector":            {Op: wire.Vector, Code: wire.Add, IOVs: []wire.IOV{{Addr: 1, Len: 16, Key: 2}}, Value: uint64(wire.Int32), Payload: 16},
	} {
		for suffix, bigEndian := range map[string]bool{"": false, "-be": true} {
			want, swap := pinned[name+suffix], bigEndian != wire.BigEndianHost()
			got := make([]byte, h.Size())
			if h.Encode(got, 0, swap); !bytes.Equal(got, want) {
				t.Errorf("%s%s is encoded as %x, want %x", name, suffix, got, want)
			}
			var decoded wire.Header
			if n, err := decoded.Decode(want, swap); n != len(want) || err != nil || !reflect.DeepEqual(decoded, h) {
				t.Errorf("%s%s decodes as %+v, error %v", name, suffix, decoded, err)
			}
		}
	}
}

func TestIntroductionsAreFixed(t *testing.T) {
	pinned := golden(t)
	card := wire.Card{ID: wire.ID{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}, Serial: 7}
	if got, err := wire.DecodeCard(pinned["card"]); got != card || err != nil || !bytes.Equal(card.Encode(), pinned["card"]) {
		t.Errorf("a card is encoded as %x, and decodes as %+v, error %v", card.Encode(), got, err)
	}
	greeting := wire.Greeting{Version: wire.RDMRendezvous, Undialable: true, Port: 7000, PID: 1<<31 | 1}
	claim := wire.Claim{Greeting: greeting, Card: card, Source: netip.MustParseAddr("192.0.2.1")}
	if got, err := wire.DecodeClaim(pinned["claim"]); got != claim || err != nil || !bytes.Equal(claim.Encode(), pinned["claim"]) {
		t.Errorf("a claim is encoded as %x, and decodes as %+v, error %v", claim.Encode(), got, err)
	}
	claim.Context = 0x0102
	if got, err := wire.DecodeClaim(pinned["context-claim"]); got != claim || err != nil || !bytes.Equal(claim.Encode(), pinned["context-claim"]) {
		t.Errorf("a context's claim is encoded as %x, and decodes as %+v, error %v", claim.Encode(), got, err)
	}
}

func TestARequestForAContextIsFixed(t *testing.T) {
	c := wire.Control{Type: wire.Request, Features: wire.FeatureExtended, Window: 4 << 20, Context: 0x0102, Data: []byte("hi")}
	want := append(binary.NativeEndian.AppendUint64(golden(t)["context-request"], 1), 1, 2, 'h', 'i')
	var decoded wire.Control
	if _, err := decoded.Decode(want); err != nil || !reflect.DeepEqual(decoded, c) || !bytes.Equal(c.Append(nil), want) {
		t.Errorf("it is encoded as %x, and decodes as %+v, error %v", c.Append(nil), decoded, err)
	}
	for _, data := range [][]byte{{}, {1}, {0, 0}} {
		bad := slices.Concat(want[:wire.ControlSize], data)
		bad[3] = byte(len(data))
		if _, err := decoded.Decode(bad); !errors.Is(err, op.ErrProtocol) {
			t.Errorf("with the data %x it gives %v", data, err)
		}
	}
}

func TestBadVectorsAreRefused(t *testing.T) {
	one := func(n uint64) []wire.IOV { return []wire.IOV{{Len: n}} }
	for name, h := range map[string]wire.Header{
		"no type":         {IOVs: one(8), Payload: 8},
		"an unknown type": {IOVs: one(8), Payload: 8, Value: 0x100 + uint64(wire.Int32)},
		"no range":        {Payload: 8, Value: uint64(wire.Int32)},
		"a longer range":  {IOVs: one(16), Payload: 8, Value: uint64(wire.Int32)},
		"no elements":     {IOVs: one(0), Value: uint64(wire.Int32)},
		"half an element": {IOVs: one(12), Payload: 12, Value: uint64(wire.Float64)},
		"too many":        {IOVs: one(wire.MaxVector + 4), Payload: wire.MaxVector + 4, Value: uint64(wire.Int32)},
	} {
		h.Op, h.Code = wire.Vector, wire.Add
		encoded := make([]byte, h.Size())
		h.Encode(encoded, 0, false)
		if _, err := new(wire.Header).Decode(encoded, false); !errors.Is(err, op.ErrProtocol) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestTicketsAndStripesAreFixed(t *testing.T) {
	pinned := golden(t)
	ticket := wire.Ticket{Token: wire.Token{1, 2}, Slot: wire.BulkLane + 2}
	if got, err := wire.DecodeTicket(pinned["ticket"]); got != ticket || err != nil || !bytes.Equal(ticket.Encode(), pinned["ticket"]) {
		t.Errorf("a ticket is encoded as %x, and decodes as %+v, error %v", ticket.Encode(), got, err)
	}
	stripe := wire.Stripe{Rail: 9, Len: 0x010203}
	if got := wire.DecodeStripe(pinned["stripe"]); got != stripe || !bytes.Equal(stripe.Append(nil), pinned["stripe"]) {
		t.Errorf("a stripe is encoded as %x, and decodes as %+v", stripe.Append(nil), got)
	}
}

func TestExtendedHandshakeIsFixed(t *testing.T) {
	pinned := golden(t)
	const all = wire.FeatureExtended | wire.FeatureTagged | wire.FeatureAtomics
	offer := func(f wire.Features) wire.Control {
		return wire.Control{Type: wire.Response, Features: wire.FeatureExtended | f, Window: 16 << 10, Data: []byte{}}
	}
	nack := func(r wire.Reason) wire.Control {
		return wire.Control{Type: wire.Nack, Features: wire.FeatureExtended, Reason: r, Data: []byte{}}
	}
	for name, c := range map[string]wire.Control{
		"request":          {Type: wire.Request, Features: all, Window: 4 << 20, Data: []byte("hi")},
		"long-request":     {Type: wire.Request, Features: all, Window: 4 << 20, Data: make([]byte, 257)},
		"response":         {Type: wire.Response, Features: wire.FeatureExtended | wire.FeatureConfirm, Window: 16 << 10, Data: []byte{}},
		"granting-request": {Type: wire.Request, Features: all, Window: 4 << 20, Announcements: 1 << 19, Data: []byte{}},
		"introduction":     {Type: wire.Introduction, Features: wire.FeatureExtended, Data: []byte{}},
		"join":             {Type: wire.Join, Features: wire.FeatureExtended, Data: []byte{}},
		"nack":             {Type: wire.Nack, Features: wire.FeatureExtended, Reason: wire.Expired, Data: []byte{}},

		"feature-tagged":    offer(wire.FeatureTagged),
		"feature-atomics":   offer(wire.FeatureAtomics),
		"feature-confirm":   offer(wire.FeatureConfirm),
		"feature-upkeep":    offer(wire.FeatureUpkeep),
		"feature-introduce": offer(wire.FeatureIntroduce),
		"feature-lanes":     offer(wire.FeatureLanes),
		"feature-files":     offer(wire.FeatureFiles),
		"feature-vectors":   offer(wire.FeatureVectors),

		"nack-rejected":    nack(wire.Rejected),
		"nack-not-offered": nack(wire.NotOffered),
		"nack-closing":     nack(wire.Closing),
		"nack-crossed":     nack(wire.Crossed),
		"nack-uninvited":   nack(wire.Uninvited),
		"nack-mistrusted":  nack(wire.Mistrusted),
		"nack-no-context":  nack(wire.NoContext),
	} {
		want := slices.Concat(pinned[name], make([]byte, 8))
		if c.Type != wire.Nack {
			binary.NativeEndian.PutUint64(want[24:], 1)
		}
		want = append(want, c.Data...)
		if got := c.Append(nil); !bytes.Equal(got, want) {
			t.Errorf("%s is encoded as %x, want %x", name, got, want)
		}
		want[15]++ // a later release must still be understood
		var decoded wire.Control
		_, err := decoded.Decode(want)
		if decoded.Swap = false; err != nil || !reflect.DeepEqual(decoded, c) {
			t.Errorf("%s decodes as %+v, error %v", name, decoded, err)
		}
	}
}

func TestNumbersAreFixed(t *testing.T) {
	pinned := golden(t)
	for _, row := range []struct {
		name string
		got  []byte
	}{
		{"operations", []byte{wire.Add, wire.And, wire.Or, wire.Xor, wire.Min, wire.Max, wire.SignedMin, wire.SignedMax, wire.Swap, wire.CompareAndSwap, wire.Multiply}},
		{"operations", codes(rma.Add, rma.And, rma.Or, rma.Xor, rma.Min, rma.Max, rma.SignedMin, rma.SignedMax, rma.Swap, rma.CompareAndSwap, rma.Multiply)},
		{"elements", codes(wire.Int32, wire.Uint32, wire.Float32, wire.Int64, wire.Uint64, wire.Float64)},
		{"slots", codes(wire.BulkLane, wire.MaxRails, wire.RailNumbers-1)},
	} {
		if !bytes.Equal(row.got, pinned[row.name]) {
			t.Errorf("the %s are %x, want %x", row.name, row.got, pinned[row.name])
		}
	}
}

func codes[T ~uint8](values ...T) (b []byte) {
	for _, v := range values {
		b = append(b, byte(v))
	}
	return b
}

func TestTheRefusalsAboutTLSAreFixed(t *testing.T) {
	alert, nack := golden(t)["needs-tls"], golden(t)["lacks-tls"]
	var c wire.Control
	if _, err := c.Decode(alert); wire.NeedsTLS != string(alert) || !errors.Is(err, op.ErrTLS) {
		t.Errorf("the alert is %x, and decodes with the error %v", wire.NeedsTLS, err)
	}
	if _, err := c.Decode(nack); !bytes.Equal(wire.LacksTLS(), nack) || err != nil || c.Type != wire.Nack || c.Reason != wire.NotOffered {
		t.Errorf("the nack is %x, and decodes as %+v, error %v", wire.LacksTLS(), c, err)
	}
}

func TestStatusCodesAreFixed(t *testing.T) {
	for code, want := range []error{nil, op.ErrBadKey, op.ErrOutOfBounds, op.ErrDenied, op.ErrMisaligned, op.ErrUnsupported, op.ErrAccess} {
		if got := wire.Status(code).Err(); !errors.Is(got, want) {
			t.Errorf("status %d is %v, want %v", code, got, want)
		}
	}
}

func TestEncodeFastAgreesWithEncode(t *testing.T) {
	for kind, tagged := range map[wire.Op]bool{wire.Msg: false, wire.Tag: true} {
		h := wire.Header{Op: kind, Tag: 0x0102030405060708, Payload: 300}
		want, got := make([]byte, h.Size()), make([]byte, wire.FastSize(tagged)+h.Payload)
		h.Encode(want, 9, false)
		if wire.EncodeFast(got, 9, h.Tag, tagged); !bytes.Equal(got[:len(got)-h.Payload], want) {
			t.Errorf("op %d is encoded as %x, want %x", kind, got[:len(want)], want)
		}
	}
}

func TestDecodeFastTakesOnlyWhatDecodeReadsAlike(t *testing.T) {
	for _, tagged := range []bool{false, true} {
		frame := make([]byte, wire.FastSize(tagged)+20)
		wire.EncodeFast(frame, 9, 77, tagged)
		if size, _, _ := wire.DecodeFast(frame); size != len(frame) {
			t.Errorf("a frame of %d bytes is read as %d", len(frame), size)
		}
		for bit := range 8 * wire.FastSize(tagged) {
			changed := bytes.Clone(frame)
			changed[bit/8] ^= 1 << (bit % 8)
			size, headerSize, tag := wire.DecodeFast(changed)
			if size == 0 {
				continue
			}
			var h wire.Header
			if n, err := h.Decode(changed, false); err != nil || n != headerSize || n+h.Payload != size || size > len(frame) ||
				h.Tag != tag || h.Flags != 0 || (h.Op == wire.Tag) != tagged {
				t.Errorf("with bit %d changed, DecodeFast gives %d, %d and %d, but Decode %+v and %v", bit, size, headerSize, tag, h, err)
			}
		}
	}
}
