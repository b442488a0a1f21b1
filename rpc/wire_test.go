package rpc

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

var sampleMessages = []struct {
	name string
	message
}{
	{"call", message{kind: inlineCall, id: 1, method: "get"}},
	{"call-with-all", message{
		kind: inlineCall, id: 0x0102030405060708, timeout: time.Second, room: 4096, method: "put", meta: []byte("trace"), body: []byte("body"),
		loans: []grant{{mr.Remote{Addr: 1, Len: 2, Key: 3}, mr.RemoteRead}, {mr.Remote{Addr: 4, Len: 5, Key: 6}, mr.RemoteWrite}},
	}},
	{"call-lent", message{kind: lentCall, id: 2, method: "put", lent: mr.Remote{Len: 1 << 20, Key: 0xfeedface}}},
	{"cancel", message{kind: cancelCall, id: 2}},
	{"expire", message{kind: expireCall, id: 2}},
}

// The file is the format of version 1, and never changes.
func TestGoldenFile(t *testing.T) {
	var got strings.Builder
	fmt.Fprintf(&got, "terms-client %x\n", terms{1, 16 << 20}.encode())
	fmt.Fprintf(&got, "terms-server %x\n", terms{1, 1024}.encode())
	for _, m := range sampleMessages {
		fmt.Fprintf(&got, "%s %x\n", m.name, m.append(nil))
	}
	own := encodeError(&Error{Code: 28, Text: "full"})
	fmt.Fprintf(&got, "notice-reply %016x\n", notice{succeeded, 1 << 20}.encode())
	fmt.Fprintf(&got, "notice-error %016x %x\n", notice{own.status, len(own.body)}.encode(), own.body)
	for _, s := range []status{unknownMethod, overloaded, draining, requestTooLarge, requestLost, panicked, expired, replyTooLarge, overloadedLate} {
		fmt.Fprintf(&got, "notice-failure %016x\n", notice{status: s}.encode())
	}
	want, err := os.ReadFile("testdata/wire-v1.golden")
	if err != nil || got.String() != string(want) {
		t.Errorf("the format has changed to this (%v):\n%s", err, &got)
	}
}

// The file's messages need no such test: they equal the samples' encodings, which are decoded below.
func TestGoldenTermsAndAnswersDecode(t *testing.T) {
	text, err := os.ReadFile("testdata/wire-v1.golden")
	if err != nil {
		t.Fatal(err)
	}
	pinned := map[string][][]byte{}
	for line := range strings.Lines(string(text)) {
		name, rest, _ := strings.Cut(line, " ")
		b, err := hex.DecodeString(strings.Join(strings.Fields(rest), ""))
		if err != nil {
			t.Fatal(err)
		}
		pinned[name] = append(pinned[name], b)
	}
	for name, want := range map[string]terms{"terms-client": {1, 16 << 20}, "terms-server": {1, 1024}} {
		if got, err := decodeTerms(pinned[name][0]); got != want || err != nil {
			t.Errorf("%s decodes as %+v, error %v", name, got, err)
		}
	}
	if got, err := decodeNotice(binary.BigEndian.Uint64(pinned["notice-reply"][0]), 1<<20); got != (notice{succeeded, 1 << 20}) || err != nil {
		t.Errorf("a reply's notice decodes as %+v, error %v", got, err)
	}
	meaning := func(b []byte) error {
		n, err := decodeNotice(binary.BigEndian.Uint64(b), 0)
		if err != nil {
			t.Fatal(err)
		}
		return answer{n.status, b[8:][:n.length]}.err()
	}
	if got, ok := errors.AsType[*Error](meaning(pinned["notice-error"][0])); !ok || got.Code != 28 || got.Text != "full" {
		t.Errorf("a handler's error decodes as %+v", got)
	}
	for i, want := range []struct{ cause, outcome error }{
		{ErrUnknownMethod, op.ErrNotSent}, {ErrOverloaded, op.ErrNotSent}, {op.ErrDraining, op.ErrNotSent},
		{ErrTooLarge, op.ErrNotSent}, {op.ErrAccess, op.ErrNotSent},
		{ErrPanic, op.ErrOutcomeUnknown}, {context.DeadlineExceeded, op.ErrOutcomeUnknown},
		{ErrTooLarge, op.ErrOutcomeUnknown}, {ErrOverloaded, op.ErrOutcomeUnknown},
	} {
		b := pinned["notice-failure"][i]
		if got := meaning(b); !errors.Is(got, want.cause) || !errors.Is(got, want.outcome) {
			t.Errorf("the notice %x means %v, want %v", b, got, want)
		}
	}
}

// asSent returns a message that has arrived in the form in which it was sent.
func asSent(m message) message {
	m.method, m.name = string(m.name), nil
	for _, p := range []*[]byte{&m.meta, &m.body} {
		if len(*p) == 0 {
			*p = nil
		}
	}
	return m
}

func TestMessagesDecodeWholeOrNotAtAll(t *testing.T) {
	for _, sample := range sampleMessages {
		b := sample.append(nil)
		var got message
		if err := got.decode(b); err != nil || !reflect.DeepEqual(asSent(got), sample.message) {
			t.Errorf("%s came back as %+v: %v", sample.name, got, err)
		}
		for n := range len(b) - len(sample.body) {
			if err := new(message).decode(b[:n]); !errors.Is(err, op.ErrProtocol) {
				t.Errorf("%s gave %v", hex.EncodeToString(b[:n]), err)
			}
		}
	}
}

func FuzzMessage(f *testing.F) {
	for _, sample := range sampleMessages {
		f.Add(sample.append(nil))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second message
		if err := first.decode(b); err != nil {
			if !errors.Is(err, op.ErrProtocol) {
				t.Fatal(err)
			}
			return
		}
		first = asSent(first)
		again := first.append(nil)
		if err := second.decode(again); err != nil || len(again) != len(b) || !reflect.DeepEqual(asSent(second), first) || first.timeout < 0 || first.room < 0 {
			t.Fatalf("%+v came back as %+v: %v", first, second, err)
		}
	})
}

func FuzzTerms(f *testing.F) {
	f.Add(terms{1, 1024}.encode())
	f.Add(append([]byte(magic), bytes.Repeat([]byte{0xff}, 20)...))
	f.Fuzz(func(t *testing.T, b []byte) {
		first, err := decodeTerms(b)
		if err != nil {
			return
		}
		if second, err := decodeTerms(first.encode()); err != nil || second != first || first.limit <= 0 {
			t.Fatalf("%+v came back as %+v: %v", first, second, err)
		}
	})
}

func FuzzAnswer(f *testing.F) {
	for s := range lastStatus + 2 {
		f.Add(uint8(s), []byte("\x00\x00\x00\x1cfull"))
	}
	f.Fuzz(func(t *testing.T, s uint8, body []byte) {
		n, err := decodeNotice(notice{status(s), len(body)}.encode(), 100)
		if err != nil {
			return
		}
		if err := (answer{n.status, body}).err(); n.length != len(body) || (err == nil) != (s == 0) || (s == 0 && n.length > 100) {
			t.Fatalf("%+v gave %v", n, err)
		}
	})
}
