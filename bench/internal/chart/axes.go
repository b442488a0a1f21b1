package chart

import (
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"gonum.org/v1/plot"

	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/result"
)

// position places a size on a doubling axis, with 0 one step before 1.
func position(size int64) float64 {
	if size == 0 {
		return -1
	}
	return math.Log2(float64(size))
}

// sizeTicks marks the measured sizes, and labels as many as have room.
func sizeTicks(sizes []int64) plot.ConstantTicks {
	const mostLabels = 10
	room := (position(sizes[len(sizes)-1]) - position(sizes[0])) / mostLabels
	ticks, last := make([]plot.Tick, len(sizes)), math.Inf(-1)
	for i, size := range sizes {
		ticks[i].Value = position(size)
		if ticks[i].Value-last >= room {
			ticks[i].Label, last = parse.FormatSize(size), ticks[i].Value
		}
	}
	return ticks
}

// linearTicks marks round values from zero.
func linearTicks(_, most float64) (ticks []plot.Tick) {
	step := math.Pow10(int(math.Floor(math.Log10(most)))) / 5
	for _, factor := range []float64{2.5, 2, 2} {
		if most/step > 8 {
			step *= factor
		}
	}
	for i := 0.0; i*step <= most; i++ {
		ticks = append(ticks, plot.Tick{Value: i * step, Label: short(i * step)})
	}
	return ticks
}

// logTicks is for an axis of decimal logarithms. It labels 1, 2 and 5 in each
// decade, or only the decades if there are many.
func logTicks(least, most float64) (ticks []plot.Tick) {
	for exponent := math.Floor(least); exponent <= most; exponent++ {
		for _, factor := range []float64{1, 2, 5} {
			tick := plot.Tick{Value: exponent + math.Log10(factor)}
			if factor == 1 || most-least < 4 {
				tick.Label = short(factor * math.Pow10(int(exponent)))
			}
			if least <= tick.Value && tick.Value <= most {
				ticks = append(ticks, tick)
			}
		}
	}
	return ticks
}

// short writes three significant digits, with a prefix from a thousand on.
func short(value float64) string {
	prefix := ""
	if value >= 1000 {
		value, prefix = humanize.ComputeSI(value)
	}
	return strings.TrimSpace(strconv.FormatFloat(value, 'g', 3, 64) + " " + prefix)
}

// unit says what the values are.
func (s subject) unit() string {
	statistic, isLatency := strings.CutSuffix(s.metric, "_us")
	switch {
	case s.metric == "rtt_us":
		return "TCP's RTT, µs"
	case isLatency && s.roundTrip == result.Half:
		return statistic + " of half the round trip, µs"
	case isLatency && s.roundTrip == result.Whole:
		return statistic + " of the whole round trip, µs"
	case s.metric == "bytes_per_s":
		return "bytes per second"
	case s.metric == "beside_bytes_per_s":
		return "bytes per second of the bulk"
	case s.metric == "msgs_per_s":
		return "operations per second"
	}
	return s.metric
}
