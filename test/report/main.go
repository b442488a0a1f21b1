// Command report summarises the output of "go test -json". It fails if a test
// failed, if none ran, or if one was skipped for something that could have been
// installed, so that a missing dependency cannot pass for success.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
)

// excusable matches the reasons for a skip that no installation can remove.
var excusable = regexp.MustCompile(`race detector|this kernel`)

// event is one line of test2json's output.
type event struct{ Action, Package, Test, Output string }

// subject is a test or, if test is empty, a package.
type subject struct{ pkg, test string }

type report struct {
	out     io.Writer
	pending map[subject][]string // output whose verdict is still to come

	passed, failed, skipped int
}

func main() {
	if err := summarise(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

func summarise(in io.Reader, out io.Writer) error {
	r := report{out: out, pending: map[subject][]string{}}
	for events := json.NewDecoder(in); ; {
		var e event
		if err := events.Decode(&e); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		r.add(e)
	}
	// A panic or a timeout leaves its test without a verdict.
	for _, lines := range r.pending {
		r.failed++
		fmt.Fprint(out, strings.Join(lines, ""))
	}
	fmt.Fprintf(out, "%d passed, %d failed, %d skipped\n", r.passed, r.failed, r.skipped)
	switch {
	case r.failed > 0:
		return errors.New("tests failed")
	case r.passed == 0:
		return errors.New("no test ran")
	}
	return nil
}

func (r *report) add(e event) {
	about := subject{e.Package, e.Test}
	switch e.Action {
	case "build-output":
		fmt.Fprint(r.out, e.Output)
	case "output":
		r.pending[about] = append(r.pending[about], e.Output)
	case "pass", "fail", "skip":
		r.judge(e, r.pending[about])
		delete(r.pending, about)
	}
}

func (r *report) judge(e event, lines []string) {
	output := strings.Join(lines, "")
	switch {
	case e.Action == "fail":
		r.failed++
		fmt.Fprint(r.out, output)
	case e.Test == "":
		if e.Action == "pass" && lines != nil && !strings.Contains(output, "no tests to run") {
			fmt.Fprint(r.out, lines[len(lines)-1])
		}
	case e.Action == "pass":
		r.passed++
	case excusable.MatchString(output):
		r.skipped++
		fmt.Fprint(r.out, output)
	default:
		r.failed++
		fmt.Fprintf(r.out, "%s--- FAIL: %s of %s must not be skipped\n", output, e.Test, e.Package)
	}
}
