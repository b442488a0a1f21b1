package chart

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ringfab/ringfab/bench/internal/result"
)

const maxPanels, maxSeries = 24, 16

var errTooManyPanels = fmt.Errorf("the results need over %d panels, which are too many for one image", maxPanels)

// subject is what a panel or a heat map shows.
type subject struct{ test, metric, roundTrip string }

// panel is one test's results, as lines or bars.
type panel struct {
	subject
	series []series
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

// group sorts the results into panels, and those with ranks into heat maps.
func group(files []File, options Options) (drawings []drawing, err error) {
	type kind struct {
		test      string
		size      int64
		isHeatMap bool
	}
	var entries []entry
	for _, file := range files {
		for i := range file.Results {
			if r := &file.Results[i]; r.Metric(cmp.Or(options.Metric, defaultMetric(r))) != nil {
				entries = append(entries, entry{r, file.Name})
			}
		}
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("no result has a figure for %q", cmp.Or(options.Metric, "p50_us, msgs_per_s or bytes_per_s"))
	}
	kinds, byKind := partition(entries, func(i int) kind {
		if e := entries[i]; options.Bars || e.hasRanks() {
			return kind{e.Test, e.Size, !options.Bars}
		}
		return kind{test: entries[i].Test}
	})
	for _, k := range kinds {
		if k.isHeatMap {
			drawings, err = appendHeatMaps(drawings, byKind[k], options.Metric)
		} else {
			drawings, err = appendPanel(drawings, byKind[k], options.Metric)
		}
		if err != nil {
			return nil, err
		} else if len(drawings) > maxPanels {
			return nil, errTooManyPanels
		}
	}
	return drawings, nil
}

// partition parts entries by a key. The keys are in the order in which they first appear.
func partition[K comparable](entries []entry, keyOf func(index int) K) (keys []K, parts map[K][]entry) {
	parts = map[K][]entry{}
	for i, e := range entries {
		key := keyOf(i)
		if parts[key] == nil {
			keys = append(keys, key)
		}
		parts[key] = append(parts[key], e)
	}
	return keys, parts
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

func subjectOf(entries []entry, metric string) subject {
	first := entries[0]
	s := subject{test: first.Test, metric: cmp.Or(metric, defaultMetric(first.Result)), roundTrip: first.RoundTrip}
	// Small messages are counted, unless they begin a sweep.
	wantsBytes := func(e entry) bool { return e.Size > 4<<10 || e.Size != first.Size }
	if metric == "" && first.MsgsPerS != nil && !slices.ContainsFunc(entries, wantsBytes) {
		s.metric = "msgs_per_s"
	}
	return s
}

// check reports a value that no axis or scale can take.
func (s subject) check(value float64) error {
	const smallest, largest = 1e-12, 1e18
	if value != 0 && (value < smallest || value > largest) {
		return fmt.Errorf("%q: %g is no measured value of %s", s.test, value, s.metric)
	}
	return nil
}

func appendPanel(drawings []drawing, entries []entry, metric string) ([]drawing, error) {
	p := &panel{subject: subjectOf(entries, metric)}
	names := labels(entries, settingsAndLink(entries))
	order, byLabel := partition(entries, func(i int) string { return names[i] })
	if len(order) > maxSeries {
		return nil, fmt.Errorf("%q has %d different settings or links, and one panel takes %d", p.test, len(order), maxSeries)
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
	return append(drawings, p), nil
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
		points = append(points, point{size, median(bySize[size])})
	}
	return points
}

// median sorts the values, of which there must be some.
func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]/2 + values[(len(values)-1)/2]/2
}
