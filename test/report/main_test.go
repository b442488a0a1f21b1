package main

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
)

func TestSummarise(t *testing.T) {
	verdict := func(test, output, action string) []event {
		return []event{{"output", "p", test, output + "\n"}, {action, "p", test, ""}}
	}
	for _, tc := range []struct {
		name   string
		second []event
		want   string
		ok     bool
	}{
		{"a pass is quiet", verdict("TestB", "chatter", "pass"), "2 passed, 0 failed, 0 skipped\n", true},
		{"a failure shows its output", verdict("TestB", "boom", "fail"), "boom\n1 passed, 1 failed, 0 skipped\n", false},
		{"a package that fails", verdict("", "leak", "fail"), "leak\n1 passed, 1 failed, 0 skipped\n", false},
		{"a package without tests", verdict("", "no test files", "skip"), "1 passed, 0 failed, 0 skipped\n", true},
		{"no verdict", verdict("TestB", "panic", "run"), "panic\n1 passed, 1 failed, 0 skipped\n", false},
		{
			"an excused skip", verdict("TestB", "the race detector allocates", "skip"),
			"the race detector allocates\n1 passed, 0 failed, 1 skipped\n", true,
		},
		{
			"a skip for want of root", verdict("TestB", "needs root", "skip"),
			"needs root\n--- FAIL: TestB of p must not be skipped\n1 passed, 1 failed, 0 skipped\n", false,
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var in, out bytes.Buffer
			for _, e := range append(verdict("TestA", "fine", "pass"), tc.second...) {
				if err := json.NewEncoder(&in).Encode(e); err != nil {
					t.Fatal(err)
				}
			}
			if err := summarise(&in, &out); (err == nil) != tc.ok || out.String() != tc.want {
				t.Errorf("got %q, %v; want %q and success %t", out.String(), err, tc.want, tc.ok)
			}
		})
	}
}

func TestNoTestIsAFailure(t *testing.T) {
	if err := summarise(strings.NewReader(""), &bytes.Buffer{}); err == nil {
		t.Error("empty input succeeded")
	}
}
