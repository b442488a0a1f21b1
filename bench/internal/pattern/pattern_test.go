package pattern

import (
	"fmt"
	"strings"
	"testing"
)

func TestCheckFindsEveryChangedByte(t *testing.T) {
	key := Key{Conn: 1, Caller: 2, Sequence: 3}
	for size := range 26 {
		p := make([]byte, size)
		key.Fill(p)
		if err := key.Check(p); err != nil {
			t.Fatal(err)
		}
		for i := range p {
			p[i] ^= 1
			if err := key.Check(p); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("byte %d of", i)) {
				t.Errorf("byte %d of %d changed: %v", i, size, err)
			}
			p[i] ^= 1
		}
	}
}

func TestOtherPayloadsFail(t *testing.T) {
	p := make([]byte, 32)
	if (Key{}).Check(p) == nil {
		t.Error("zeros pass")
	}
	Key{}.Fill(p)
	for _, other := range []Key{{Conn: 1}, {Caller: 1}, {Sequence: 1}} {
		if other.Check(p) == nil {
			t.Errorf("%+v accepts another key's payload", other)
		}
	}
	if (Key{}).Check(p[8:]) == nil {
		t.Error("a shifted payload passes")
	}
}
