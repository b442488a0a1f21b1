//go:build !linux

package mem

// Prefault does nothing: only Linux has domains.
func Prefault([]byte, bool) {}
