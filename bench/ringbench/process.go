package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/pprof"

	"github.com/ringfab/ringfab/bench/internal/host"
)

// prepareProcess pins the process to count CPUs from first on and starts its profile, where asked to.
func prepareProcess(first *int, count int, profilePath string) (finish func() error, err error) {
	if first != nil {
		if err := host.PinProcess(*first, count); err != nil {
			return nil, err
		}
	}
	if profilePath == "" {
		return func() error { return nil }, nil
	}
	file, err := os.Create(profilePath)
	if err != nil {
		return nil, fmt.Errorf("CPU profile %q: %w", profilePath, withoutPath(err))
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}

// withoutPath is for a message that quotes the path itself.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
