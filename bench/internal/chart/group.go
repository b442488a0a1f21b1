package chart

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/result"
)

const maxPanels, maxSeries = 24, 16

// panel is one test's results.
type panel struct {
	test, metric, roundTrip string
	series                  []series
}

// series is the results that differ in size alone.
type series struct {
	label      string
	main, tail []point // tail is p99, beside a median
}

type point struct {
	size  int64
	value float64
}

// entry is a result and the file that it came from.
type entry struct {
	*result.Result
	file string
}

// settings describes what, besides the size, can set two results apart. An
// empty word means that the setting does not apply.
func (e entry) settings() []string {
	flag := func(set bool, yes, no string) string {
		if set {
			return yes
		}
		return no
	}
	wait := e.Wait
	if e.Engine == "net" {
		wait = "" // it has no choice
	}
	return []string{
		e.Engine, flag(e.TLS, "TLS", "no TLS"), e.Endpoint, e.Level, wait,
		"conns " + strconv.FormatInt(e.Conns, 10), "idle " + strconv.FormatInt(e.Idle, 10),
		flag(e.Both, "both ways", "one way"), flag(e.Pin, "pinned", "not pinned"), flag(e.Verify, "verified", "not verified"),
		flag(e.Beside > 0, "beside "+parse.FormatSize(e.Beside), "no bulk"), flag(e.Rails > 0, e.DescribeRails(), "no rails"),
		flag(e.FileSize > 0, e.DescribeFile(), "memory"), flag(e.Blocking, "blocking calls", "posts"),
	}
}

func group(files []File, options Options) ([]panel, error) {
	metric := options.Metric
	var tests []string
	byTest := map[string][]entry{}
	for _, file := range files {
		for i := range file.Results {
			r := &file.Results[i]
			if r.Metric(cmp.Or(metric, defaultMetric(r))) == nil {
				continue
			}
			test := r.Test
			if options.Bars {
				test += " " + strconv.FormatInt(r.Size, 10)
			}
			if byTest[test] == nil {
				tests = append(tests, test)
			}
			byTest[test] = append(byTest[test], entry{r, file.Name})
		}
	}
	if len(tests) == 0 {
		return nil, fmt.Errorf("no result has a figure for %q", cmp.Or(metric, "p50_us, msgs_per_s or bytes_per_s"))
	}
	if len(tests) > maxPanels {
		return nil, fmt.Errorf("%d panels are too many for one image, which takes %d", len(tests), maxPanels)
	}
	panels := make([]panel, len(tests))
	for i, test := range tests {
		panels[i] = newPanel(byTest[test], metric)
		if n := len(panels[i].series); n > maxSeries {
			return nil, fmt.Errorf("%q has %d different settings, and one panel takes %d", test, n, maxSeries)
		}
	}
	return panels, nil
}

func defaultMetric(r *result.Result) string {
	switch {
	case r.MsgsPerS == nil && r.BytesPerS == nil:
		return "p50_us"
	case r.P50US != nil || r.BytesPerS == nil:
		return "msgs_per_s"
	}
	return "bytes_per_s"
}

func newPanel(entries []entry, metric string) panel {
	first := entries[0]
	p := panel{test: first.Test, metric: cmp.Or(metric, defaultMetric(first.Result)), roundTrip: first.RoundTrip}
	// Small messages are counted, unless they begin a sweep.
	wantsBytes := func(e entry) bool { return e.Size > 4<<10 || e.Size != first.Size }
	if metric == "" && first.MsgsPerS != nil && !slices.ContainsFunc(entries, wantsBytes) {
		p.metric = "msgs_per_s"
	}
	var order []string
	byLabel := map[string][]entry{}
	for i, label := range labels(entries) {
		if byLabel[label] == nil {
			order = append(order, label)
		}
		byLabel[label] = append(byLabel[label], entries[i])
	}
	for _, label := range order {
		s := series{label: label, main: medians(byLabel[label], p.metric)}
		if metric == "" && p.metric == "p50_us" {
			s.tail = medians(byLabel[label], "p99_us")
		}
		if len(s.main) > 0 {
			p.series = append(p.series, s)
		}
	}
	return p
}

// labels names each entry by its engine and by the settings that vary. The
// window and the file count only where they part results of one size, since
// the default window changes along a sweep, and a sweep may span files.
func labels(entries []entry) []string {
	settings := make([][]string, len(entries))
	for i, e := range entries {
		settings[i] = e.settings()
	}
	names := make([]string, len(entries))
	for column := range settings[0] {
		values := map[string]bool{}
		for _, words := range settings {
			values[words[column]] = true
		}
		delete(values, "")
		for i, words := range settings {
			if (column == 0 || len(values) > 1) && words[column] != "" {
				names[i] += ", " + words[column]
			}
		}
	}
	extendIfAmbiguous(names, entries, func(e entry) string { return "window " + strconv.FormatInt(e.Window, 10) })
	extendIfAmbiguous(names, entries, func(e entry) string { return e.file })
	for i := range names {
		names[i] = strings.TrimPrefix(names[i], ", ")
	}
	return names
}

func extendIfAmbiguous(names []string, entries []entry, word func(entry) string) {
	type place struct {
		name string
		size int64
	}
	seen, ambiguous := map[place]string{}, false
	for i, e := range entries {
		at := place{names[i], e.Size}
		if earlier, ok := seen[at]; ok && earlier != word(e) {
			ambiguous = true
		}
		seen[at] = word(e)
	}
	for i := 0; ambiguous && i < len(names); i++ {
		names[i] += ", " + word(entries[i])
	}
}

// medians returns one point for each size, in order.
func medians(entries []entry, metric string) []point {
	bySize := map[int64][]float64{}
	for _, e := range entries {
		if value := e.Metric(metric); value != nil {
			bySize[e.Size] = append(bySize[e.Size], *value)
		}
	}
	var points []point
	for _, size := range slices.Sorted(maps.Keys(bySize)) {
		values := slices.Sorted(slices.Values(bySize[size]))
		points = append(points, point{size, values[len(values)/2]/2 + values[(len(values)-1)/2]/2})
	}
	return points
}
