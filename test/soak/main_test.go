package main

import (
	"os"
	"strings"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	becomeWorkerIfAsked()
	os.Exit(m.Run())
}

func TestBriefSoak(t *testing.T) {
	var out strings.Builder
	err := soak(t.Context(), settings{duration: 3 * time.Second, killEvery: 500 * time.Millisecond, workers: 4}, &out)
	if t.Log(&out); err != nil {
		t.Fatal(err)
	}
}

func TestGrowthIsToldFromLoad(t *testing.T) {
	for _, row := range []struct {
		name string
		at   func(i int64) sample
		want string
	}{
		{"load that comes and goes", func(i int64) sample { return sample{Heap: i % 7 * 20 * mebibyte, Files: i % 5 * 100} }, ""},
		{"a leak of memory", func(i int64) sample { return sample{Heap: i * mebibyte} }, "heap"},
		{"a leak outside the heap", func(i int64) sample { return sample{Resident: 4 * i * mebibyte} }, "resident"},
		{"a leak of descriptors under load", func(i int64) sample { return sample{Files: i + i%2*20} }, "descriptors"},
		{"a leak of goroutines", func(i int64) sample { return sample{Goroutines: i} }, "goroutines"},
	} {
		t.Run(row.name, func(t *testing.T) {
			var samples []sample
			for i := range int64(300) {
				samples = append(samples, row.at(i))
			}
			if err := checkFlat(samples); (err == nil) != (row.want == "") || (err != nil && !strings.Contains(err.Error(), row.want)) {
				t.Errorf("got error %v, want one about %q", err, row.want)
			}
		})
	}
}

func TestEachKindMustKeepMoving(t *testing.T) {
	// history has one kind stop halfway.
	history := func(stops kind) (samples []sample) {
		for i := range int64(30) {
			s := sample{PeersLost: 1}
			for k := range kinds {
				if s.Done[k] = i; k == stops {
					s.Done[k] = min(i, 15)
				}
			}
			samples = append(samples, s)
		}
		return samples
	}
	if err := checkProgress(history(kinds)); err != nil {
		t.Errorf("with all kinds moving: %v", err)
	}
	for k := range kinds {
		if err := checkProgress(history(k)); err == nil || !strings.HasSuffix(err.Error(), "with "+kindNames[k]) {
			t.Errorf("with %s stopped: %v", kindNames[k], err)
		}
	}
}
