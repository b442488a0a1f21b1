package pingpong

import (
	"strings"
	"testing"
)

func TestPayloads(t *testing.T) {
	p := newPayloads(200)
	for n := range 130 {
		for i, got := range p.nth(n, 200) {
			if want := alphabet[(7*n+i)%62]; got != want {
				t.Fatalf("byte %d of message %d is %c, want %c", i, n, got, want)
			}
		}
	}
	if err := p.check(1, []byte("789a")); err != nil {
		t.Error(err)
	}
	if err := p.check(1, []byte("78-a")); err == nil || !strings.Contains(err.Error(), "byte 2 of 4") {
		t.Errorf("a changed byte: %v", err)
	}
}

func TestAllSizes(t *testing.T) {
	if sizes := AllSizes(); len(sizes) != 46 || sizes[3] != 3 || sizes[45] != 6291456 {
		t.Errorf("%v", sizes)
	}
}
