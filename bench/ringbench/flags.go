package main

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/bench/internal/session"
)

// choiceFlag adds a flag with a fixed set of values, which the shell completes.
func choiceFlag(cmd *cobra.Command, value *string, name, usage string, choices []string) {
	cmd.Flags().StringVar(value, name, choices[0], usage+": "+strings.Join(choices, ", "))
	completeWith(cmd, name, choices)
}

func completeWith(cmd *cobra.Command, flag string, choices []string) {
	// This fails only for a flag that does not exist.
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}

// fabricEngineFlag adds --engine to a command that has no baseline over net.
func fabricEngineFlag(cmd *cobra.Command, engine *string) {
	choiceFlag(cmd, engine, "engine", "the library's engine", []string{plan.AnyEngine, plan.IOUring, plan.Epoll})
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *engine == plan.Net {
			return fmt.Errorf("--engine %q is only for ringbench run", *engine)
		}
		return plan.CheckChoice("engine", *engine)
	}
}

// formatFlags choose how results are printed.
type formatFlags struct{ json, csv bool }

func (f *formatFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.json, "json", false, "print one JSON object per result")
	cmd.Flags().BoolVar(&f.csv, "csv", false, "print CSV")
}

func (f *formatFlags) writer(w io.Writer, table func(io.Writer) result.Writer) (result.Writer, error) {
	switch {
	case f.json && f.csv:
		return nil, errors.New("give --json or --csv, not both")
	case f.json:
		return result.NewJSON(w), nil
	case f.csv:
		return result.NewCSV(w), nil
	}
	return table(w), nil
}

// parseDuration takes a bare number as seconds, as perftest does.
func parseDuration(text string) (time.Duration, error) {
	duration, err := time.ParseDuration(text)
	if _, notBare := strconv.ParseFloat(text, 64); notBare == nil {
		duration, err = time.ParseDuration(text + "s")
	}
	if err != nil || duration <= 0 {
		return 0, fmt.Errorf("--duration %q is not a positive time such as 500ms, 10s or 2m", text)
	}
	return duration, nil
}

// fallbackNotice returns a function that says, once, why io_uring is not in use.
func fallbackNotice(w io.Writer) func(error) { return notice(w, "using the epoll engine:") }

// newRun returns a run that gives each of its warnings once, however often it is copied and measured.
func newRun(stderr io.Writer) session.Run {
	return session.Run{
		OnFallback:   fallbackNotice(stderr),
		OnNoLane:     notice(stderr, "the bulk shares the test's connection:"),
		OnShortOfCPU: notice(stderr, "short of CPU, which spoils the figures:"),
	}
}

func notice(w io.Writer, what string) func(error) {
	var once sync.Once
	return func(why error) {
		once.Do(func() { fmt.Fprintln(w, "ringbench:", what, oneLine(why.Error())) })
	}
}
