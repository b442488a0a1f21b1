//go:build !unix

package mem

import "errors"

// Map fails: this system has no mmap.
func Map(int) ([]byte, error) { return nil, errors.ErrUnsupported }

// Unmap has nothing to free.
func Unmap([]byte) error { return nil }
