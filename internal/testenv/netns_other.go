//go:build !linux

package testenv

import (
	"errors"
	"os/exec"
)

func runInNamespace(*exec.Cmd) ([]byte, error) { return nil, errors.ErrUnsupported }

func raiseLoopback() error { return errors.ErrUnsupported }
