//go:build !linux

package disk

import (
	"errors"
	"os"
	"syscall"
)

func open(string, int, bool) (*os.File, error) { return nil, errors.ErrUnsupported }

// SyncData is not supported on this system.
func (*File) SyncData() error { return errors.ErrUnsupported }

// Evict is not supported on this system.
func (*File) Evict() error { return errors.ErrUnsupported }

// Send is not supported on this system.
func (*File) Send(syscall.RawConn, []byte, int64, int64) error { return errors.ErrUnsupported }
