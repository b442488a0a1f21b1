package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"time"
)

const (
	sampleEvery  = 250 * time.Millisecond
	leastSamples = 6
	mebibyte     = 1 << 20
)

// sample is what a worker has done so far, and what it holds now.
type sample struct {
	Engine                            string
	Done                              progress
	Sessions, PeersLost               int64
	Heap, Resident, Files, Goroutines int64
}

func (s sample) String() string {
	return fmt.Sprintf("%s, %d connections, %d lost to kills; heap %d MiB, resident %d MiB, %d descriptors, %d goroutines\n\t%v",
		s.Engine, s.Sessions, s.PeersLost, s.Heap/mebibyte, s.Resident/mebibyte, s.Files, s.Goroutines, s.Done)
}

// measure fills in what this process holds.
func (s *sample) measure() error {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	files, listErr := os.ReadDir("/proc/self/fd")
	statm, readErr := os.ReadFile("/proc/self/statm")
	var mapped, resident int64
	_, scanErr := fmt.Sscan(string(statm), &mapped, &resident)
	s.Heap, s.Resident = int64(stats.HeapAlloc), resident*int64(os.Getpagesize())
	s.Files, s.Goroutines = int64(len(files)), int64(runtime.NumGoroutine())
	return errors.Join(listErr, readErr, scanErr)
}

// gauges must stay flat. Their slack is for pools that are still filling.
var gauges = []struct {
	name  string
	of    func(sample) int64
	slack int64
}{
	{"heap bytes", func(s sample) int64 { return s.Heap }, 16 * mebibyte},
	{"resident bytes", func(s sample) int64 { return s.Resident }, 128 * mebibyte},
	{"descriptors", func(s sample) int64 { return s.Files }, 48}, // 32 can be pipes for files
	{"goroutines", func(s sample) int64 { return s.Goroutines }, 16},
}

// checkFlat compares the floor of the last third with the peak of the first.
// Load comes and goes, but a leak lifts the floor.
func checkFlat(samples []sample) error {
	third := len(samples) / 3
	var errs []error
	for _, gauge := range gauges {
		var peak, floor int64 = 0, math.MaxInt64
		for i := range third {
			peak, floor = max(peak, gauge.of(samples[i])), min(floor, gauge.of(samples[len(samples)-1-i]))
		}
		if floor > peak+gauge.slack {
			errs = append(errs, fmt.Errorf("on %s, %s grew from at most %d to at least %d", samples[0].Engine, gauge.name, peak, floor))
		}
	}
	return errors.Join(errs...)
}
