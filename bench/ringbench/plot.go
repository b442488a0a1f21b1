package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/chart"
	"github.com/ringfab/ringfab/bench/internal/result"
)

func newPlotCommand() *cobra.Command {
	var options chart.Options
	var output string
	cmd := &cobra.Command{
		Use:   "plot FILE...",
		Short: "Draw result files as SVG or PNG",
		Long: `Draw the results of --csv or --json, with a panel for each test. Sweeps become
lines, and results of a single size become bars. Results between the ranks of a job
become a heat map for each size. The FILE "-" is standard input.`,
		Example: `  ringbench run send-bw --size all --csv > fabric.csv
  ringbench run send-bw --size all --csv --engine net > net.csv
  ringbench plot fabric.csv net.csv -o send.svg`,
		RunE: func(cmd *cobra.Command, paths []string) error { return plot(cmd.InOrStdin(), paths, output, options) },
	}
	cmd.Flags().StringVarP(&output, "output", "o", "ringbench.svg", "the `FILE` to write, ending in .svg or .png")
	cmd.Flags().StringVar(&options.Metric, "metric", "", "the result `KEY` to draw, such as p99_us (default by test)")
	cmd.Flags().StringVar(&options.Title, "title", "", "a `TEXT` to put above the panels")
	cmd.Flags().BoolVar(&options.Bars, "bars", false, "draw each size as its own panel of bars, also in place of a heat map")
	completeWith(cmd, "metric", result.Metrics())
	return cmd
}

func plot(stdin io.Reader, paths []string, output string, options chart.Options) error {
	if len(paths) == 0 {
		return errors.New("name a result file, written by --csv or --json")
	}
	options.Format = strings.ToLower(strings.TrimPrefix(filepath.Ext(output), "."))
	if options.Format != "svg" && options.Format != "png" {
		return fmt.Errorf("--output %q does not end in .svg or .png", output)
	}
	var files []chart.File
	for _, path := range paths {
		results, err := readResults(stdin, path)
		if err != nil {
			return fmt.Errorf("cannot read %q: %w", path, withoutPath(err))
		}
		files = append(files, chart.File{Name: path, Results: results})
	}
	var image bytes.Buffer // so that a failure leaves an older image alone
	if err := chart.Draw(&image, files, options); err != nil {
		return err
	}
	if err := os.WriteFile(output, image.Bytes(), 0o666); err != nil {
		return fmt.Errorf("cannot write %q: %w", output, withoutPath(err))
	}
	return nil
}

func readResults(stdin io.Reader, path string) ([]result.Result, error) {
	if path == "-" {
		return result.Read(stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return result.Read(file)
}
