//go:build unix

package mem

import "golang.org/x/sys/unix"

// Map returns n zeroed, page-aligned bytes outside the Go heap.
func Map(n int) ([]byte, error) {
	if n == 0 {
		return []byte{}, nil
	}
	return unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

// Unmap frees what Map returned.
func Unmap(p []byte) error {
	if len(p) == 0 {
		return nil
	}
	return unix.Munmap(p)
}
