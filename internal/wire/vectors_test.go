package wire_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/ringfab/ringfab/internal/wire"
)

// vector is one capture of libfabric's bytes. The file's notes explain the fields.
type vector struct {
	Name, Libfabric, Kind, Hex string
	ByteOrder                  string `json:"byte_order"`
	Canonical                  bool
	Fields                     struct {
		Op, Flags, Type            int
		OpData                     int `json:"op_data"`
		HdrSize                    int `json:"hdr_size"`
		Tag, Payload, Data, Marker string
		CQData                     string `json:"cq_data"`
		MsgLen                     uint64 `json:"msg_len"`
		IOVs                       []struct {
			Addr, Key string
			Len       uint64
		} `json:"rma_iov"`
		RDM *struct{ Version, Features, Port, PID int }
	}
}

func unhex(t *testing.T, text string) []byte {
	t.Helper()
	b, err := hex.DecodeString(text)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func word(v uint64) string { return fmt.Sprintf("0x%016x", v) }

func TestLibfabricVectors(t *testing.T) {
	text, err := os.ReadFile("testdata/libfabric-tcp.json")
	var file struct{ Vectors []vector }
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	if err != nil || len(file.Vectors) == 0 {
		t.Fatalf("%d vectors, error %v", len(file.Vectors), err)
	}
	for _, v := range file.Vectors {
		switch v.Kind {
		case "frame":
			t.Run(v.Libfabric+"/"+v.Name, func(t *testing.T) { checkFrame(t, v) })
		case "control":
			t.Run(v.Libfabric+"/"+v.Name, func(t *testing.T) { checkControl(t, v) })
		case "pingpong_control": // ringbench's tests have these
		default:
			t.Errorf("%s is of the unknown kind %q", v.Name, v.Kind)
		}
	}
}

func checkFrame(t *testing.T, v vector) {
	frame, want := unhex(t, v.Hex), v.Fields
	swap := (v.ByteOrder == "big") != wire.BigEndianHost()
	var h wire.Header
	for cut := range want.HdrSize {
		if n, err := h.Decode(frame[:cut], swap); n != 0 || err != nil {
			t.Fatalf("the first %d bytes decode as %d with error %v", cut, n, err)
		}
	}
	n, err := h.Decode(bytes.Clone(frame), swap)
	if err != nil || n != want.HdrSize || h.Payload != len(frame)-n || hex.EncodeToString(frame[n:]) != want.Payload {
		t.Fatalf("a header of %d bytes and a payload of %d, error %v", n, h.Payload, err)
	}
	wantOp := wire.Op(want.Op)
	if want.Op == 0 && want.OpData == 2 {
		wantOp = wire.Ack
	}
	if h.Op != wantOp || int(h.Flags) != want.Flags || int(h.Code) != want.OpData || !sameWords(&h, v) {
		t.Fatalf("decoded %+v, want %+v", h, want)
	}
	again := make([]byte, h.Size())
	if h.Encode(again, 0, swap); v.Canonical && !bytes.Equal(again, frame[:n]) {
		t.Errorf("encoded as %x, want %x", again, frame[:n])
	}
}

func sameWords(h *wire.Header, v vector) bool {
	want := v.Fields
	same := h.Count == want.MsgLen && len(h.IOVs) == len(want.IOVs) && (want.Tag == "" || word(h.Tag) == want.Tag) &&
		h.HasData() == (want.CQData != "") && (want.CQData == "" || word(h.Data) == want.CQData)
	for i, iov := range h.IOVs {
		same = same && word(iov.Addr) == want.IOVs[i].Addr && iov.Len == want.IOVs[i].Len && word(iov.Key) == want.IOVs[i].Key
	}
	return same
}

func checkControl(t *testing.T, v vector) {
	message, want := unhex(t, v.Hex), v.Fields
	var c wire.Control
	for cut := range message {
		if n, err := c.Decode(message[:cut]); n != 0 || err != nil {
			t.Fatalf("the first %d bytes decode as %d with error %v", cut, n, err)
		}
	}
	n, err := c.Decode(message)
	marker := unhex(t, want.Marker)
	wantSwap := !wire.BigEndianHost() && binary.LittleEndian.Uint64(marker) != 1
	if err != nil || n != len(message) || int(c.Type) != want.Type || hex.EncodeToString(c.Data) != want.Data || c.Swap != wantSwap || c.Features != 0 {
		t.Fatalf("decoded %d bytes as %+v, error %v", n, c, err)
	}
	// We can only send our own marker, and zeros in the unused bytes.
	if c.Type != wire.Nack {
		binary.NativeEndian.PutUint64(message[24:], 1)
	}
	clear(message[4:24])
	if again := c.Append(nil); !bytes.Equal(again, message) {
		t.Errorf("encoded as %x, want %x", again, message)
	}
	if want.RDM == nil {
		return
	}
	g, err := wire.DecodeGreeting(c.Data)
	if err != nil || g != (wire.Greeting{Version: uint8(want.RDM.Version), Undialable: want.RDM.Features&1 != 0, Port: uint16(want.RDM.Port), PID: uint32(want.RDM.PID)}) {
		t.Errorf("the greeting is %+v, error %v", g, err)
	}
	if want.RDM.Features <= 1 && !bytes.Equal(g.Encode(), c.Data) {
		t.Errorf("the greeting is encoded as %x", g.Encode())
	}
}
