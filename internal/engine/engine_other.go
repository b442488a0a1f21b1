//go:build !linux

package engine

import (
	"fmt"
	"runtime"

	"github.com/ringfab/ringfab/op"
)

var errNotLinux = fmt.Errorf("%w: the system %s is unsupported, ringfab needs Linux", op.ErrUnsupported, runtime.GOOS)

// NewURing fails: only Linux has io_uring.
func NewURing(Options) (Engine, error) { return nil, errNotLinux }

// NewEpoll fails: only Linux has epoll.
func NewEpoll(Options) (Engine, error) { return nil, errNotLinux }

// YieldCore does nothing, as there is no engine to wait for.
func YieldCore() {}
