package pingpong

import "fmt"

const alphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

// DefaultSizes returns the sizes that fi_pingpong runs without -S.
func DefaultSizes() []int64 { return []int64{64, 256, 1 << 10, 4 << 10, 64 << 10, 1 << 20} }

// AllSizes returns the sizes of fi_pingpong -S all.
func AllSizes() []int64 {
	sizes := []int64{0, 1}
	for size := int64(2); size <= 4<<20; size *= 2 {
		sizes = append(sizes, size, size+size/2)
	}
	return sizes
}

// payloads holds every payload of -c: each is the repeated alphabet from some offset.
type payloads []byte

func newPayloads(largest int) payloads {
	p := make(payloads, largest+len(alphabet))
	for filled := copy(p, alphabet); filled < len(p); {
		filled += copy(p[filled:], p[:filled])
	}
	return p
}

// nth returns a side's n-th message, counted across sizes.
func (p payloads) nth(n, size int) []byte { return p[7*(n%len(alphabet))%len(alphabet):][:size] }

func (p payloads) check(n int, got []byte) error {
	want := p.nth(n, len(got))
	if string(got) == string(want) {
		return nil
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	return fmt.Errorf("data mismatch in message %d: byte %d of %d is %#02x, want %#02x", n, i, len(got), got[i], want[i])
}
