package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/bench/internal/session"
)

const eraseLine = "\r\x1b[K"

// showProgress makes a run draw a bar each second, if out is a terminal.
func showProgress(run *session.Run, out *os.File) (erase func()) {
	if !term.IsTerminal(int(out.Fd())) || os.Getenv("TERM") == "dumb" {
		return func() {}
	}
	var lastOps int64
	var lastTime time.Duration
	run.OnProgress = func(ops int64, elapsed time.Duration) {
		rate := float64(ops-lastOps) / (elapsed - lastTime).Seconds()
		lastOps, lastTime = ops, elapsed
		fmt.Fprint(out, eraseLine, progressLine(run, ops, elapsed, rate))
	}
	return func() {
		if lastTime > 0 {
			fmt.Fprint(out, eraseLine)
		}
	}
}

func progressLine(run *session.Run, ops int64, elapsed time.Duration, rate float64) string {
	const width = 24
	done := elapsed.Seconds() / run.Duration.Seconds()
	if run.Iters > 0 {
		done = float64(ops) / float64(run.Iters)
	}
	done = min(done, 1)
	return fmt.Sprintf("%v [%-*s] %3.0f%%  %v  %s",
		run.Plan, width, strings.Repeat("=", int(done*width)), 100*done, elapsed.Round(time.Second), result.Rate(rate))
}
