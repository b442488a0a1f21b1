package mr_test

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

func TestRemoteEncodingIsFixed(t *testing.T) {
	golden, err := os.ReadFile("testdata/remote-v1.golden")
	if err != nil {
		t.Fatal(err)
	}
	remote := mr.Remote{Addr: 0x0102030405060708, Len: 0x1112131415161718, Key: 0x2122232425262728}
	encoded, _ := remote.MarshalBinary()
	if got := hex.EncodeToString(encoded); got != strings.TrimSpace(string(golden)) {
		t.Errorf("encoded as %s", got)
	}
	var decoded mr.Remote
	if err := decoded.UnmarshalBinary(encoded); err != nil || decoded != remote {
		t.Errorf("decoded as %+v, error %v", decoded, err)
	}
	if err := decoded.UnmarshalBinary(encoded[1:]); !errors.Is(err, op.ErrInvalid) {
		t.Errorf("a short encoding gives %v", err)
	}
}

func TestRangeStaysInside(t *testing.T) {
	whole := mr.Remote{Addr: 100, Len: 10, Key: 1}
	for _, outside := range [][2]uint64{{0, 11}, {11, 0}, {1, 1<<64 - 1}, {1<<64 - 1, 2}} {
		if _, err := whole.Range(outside[0], outside[1]); !errors.Is(err, op.ErrInvalid) {
			t.Errorf("%d bytes at %d give %v", outside[1], outside[0], err)
		}
	}
}

func TestAlloc(t *testing.T) {
	for _, n := range []int{0, 1, 1<<20 + 1} {
		b, err := mr.Alloc(n)
		if err != nil || len(b.Bytes()) != n || (n > 0 && mem.Address(b.Bytes())%uintptr(os.Getpagesize()) != 0) {
			t.Fatalf("a buffer of %d bytes is wrong, error %v", n, err)
		}
		if err := errors.Join(b.Free(), b.Free()); err != nil || b.Bytes() != nil {
			t.Errorf("freeing twice gives %v", err)
		}
	}
	for _, n := range []int{-1, 1 << 62} {
		if _, err := mr.Alloc(n); err == nil {
			t.Errorf("got a buffer of %d bytes", n)
		}
	}
}

func ExampleRemote_Range() {
	region := mr.Remote{Addr: 0, Len: 1 << 20, Key: 7}
	block, err := region.Range(3*4096, 4096)
	fmt.Println(block, err)
	// Output: {12288 4096 7} <nil>
}
