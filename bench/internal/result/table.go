package result

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/ringfab/ringfab/bench/internal/parse"
)

// NewTable returns a writer of a table for people, for the sizes of one test.
func NewTable(w io.Writer) Writer { return newTable(w, (*Result).origin, (*Result).cells) }

func newTable(w io.Writer, origin func(*Result) string, cells func(*Result) []cell) Writer {
	started := false
	return func(r *Result) error {
		var header, row strings.Builder
		for _, cell := range cells(r) {
			fmt.Fprintf(&header, "%*s", cell.width, cell.title)
			fmt.Fprintf(&row, " %*s", cell.width-1, cell.text)
		}
		if r.Partial {
			row.WriteString("  (partial)")
		}
		text := row.String()
		if !started {
			started, text = true, r.caption(origin(r))+"\n"+header.String()+"\n"+text
		}
		_, err := fmt.Fprintln(w, text)
		return err
	}
}

func (r *Result) caption(origin string) string {
	var parts []string
	add := func(applies bool, text string) {
		if applies {
			parts = append(parts, text)
		}
	}
	add(true, "engine "+r.Engine)
	add(r.ServerEngine != r.Engine, "server's engine "+r.ServerEngine)
	add(r.TLS, "TLS")
	add(r.Endpoint != "", "endpoint "+r.Endpoint)
	add(r.Level != "", "level "+r.Level)
	add(true, "wait "+r.Wait)
	each := ""
	if r.Domains > 1 {
		each = " each"
	}
	add(r.Domains > 1, humanize.Comma(r.Domains)+" domains")
	add(r.Conns > 1, humanize.Comma(r.Conns)+" connections"+each)
	add(r.Idle > 0, humanize.Comma(r.Idle)+" idle connections"+each)
	add(r.Both, "both directions summed")
	add(r.Beside > 0, "beside "+r.bulkVerb()+" of "+parse.FormatSize(r.Beside))
	add(r.FileSize > 0, r.DescribeFile())
	add(r.Blocking, "blocking calls")
	add(r.Rails > 0, r.DescribeRails())
	add(r.Pin, "pinned memory")
	add(r.Verify, "verified")
	caption := Printable(r.Test+": "+strings.Join(parts, ", ")) + "\n" + origin
	switch r.RoundTrip {
	case Half:
		caption += "Latencies are half the round trip, in µs. "
	case Whole:
		caption += "Latencies are the whole round trip, in µs. "
	}
	return caption + "Costs are the client's, per operation.\n"
}

// origin is the caption's line on where and when, if the result says.
func (r *Result) origin() string {
	if r.Time == "" {
		return ""
	}
	line := fmt.Sprintf("From %s to %s (%s) at %s", r.ClientHost, r.ServerHost, r.ServerAddress, r.Time)
	if r.Label != "" {
		line += ", label " + r.Label
	}
	return Printable(line) + "\n"
}

func (r *Result) bulkVerb() string {
	if r.FileSize > 0 && r.Level != "durable" {
		return "reads"
	}
	return "writes"
}

// DescribeFile names the result's file for people.
func (r *Result) DescribeFile() string {
	file := "file of " + parse.FormatSize(r.FileSize)
	switch {
	case r.Direct:
		return "O_DIRECT " + file
	case r.Cold:
		return "cold " + file
	}
	return file
}

// DescribeRails names the result's rails for people: by address, or else by their number.
func (r *Result) DescribeRails() string {
	if r.RailAddresses != "" {
		return "rails " + r.RailAddresses
	}
	return english.Plural(int(r.Rails), "rail", "")
}

type cell struct {
	title string
	width int
	text  string
}

func (r *Result) cells() []cell {
	cells := []cell{{"size", 9, parse.FormatSize(r.Size)}, {"ops", 13, humanize.Comma(r.Ops)}}
	add := func(title string, width int, figure *float64, format func(float64) string) {
		if figure != nil {
			cells = append(cells, cell{title, width, format(*figure)})
		}
	}
	if r.MsgsPerS != nil {
		cells = append(cells, cell{"window", 8, strconv.FormatInt(r.Window, 10)})
	}
	add("rate", 11, r.MsgsPerS, Rate)
	add("bandwidth", 12, r.BytesPerS, Bandwidth)
	add("min", 8, r.MinUS, Round)
	add("mean", 8, r.MeanUS, Round)
	add("p50", 8, r.P50US, Round)
	add("p99", 8, r.P99US, Round)
	add("p99.9", 8, r.P999US, Round)
	add("max", 8, r.MaxUS, Round)
	add("bulk", 12, r.BesideBytesPerS, Bandwidth)
	add("TCP RTT µs", 12, r.RTTUS, Round)
	add("retrans", 9, r.bothRetransmits(), humanize.Commaf)
	add("CPU µs", 9, r.CPUUSPerOp, cost)
	add("syscalls", 10, r.SyscallsPerOp, cost)
	add("allocs", 8, r.AllocsPerOp, cost)
	add("B/idle", 8, r.BytesPerIdleConn, Round)
	if r.FileSize > 0 {
		add("server CPU s/GB", 17, r.ServerCPUSPerGB, cost)
	}
	return cells
}

func (r *Result) bothRetransmits() *float64 {
	if r.Retransmits == nil || r.ServerRetransmits == nil {
		return r.Retransmits
	}
	return new(*r.Retransmits + *r.ServerRetransmits)
}

// Round writes a figure with three significant digits, or its whole part.
func Round(figure float64) string {
	decimals := 0
	for limit := 99.95; decimals < 2 && math.Abs(figure) < limit; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(figure, 'f', decimals, 64)
}

func cost(figure float64) string {
	if figure < 1 {
		return strconv.FormatFloat(figure, 'f', 3, 64)
	}
	return Round(figure)
}

// Rate writes operations per second.
func Rate(perSecond float64) string { return withPrefix(perSecond, "/s") }

// Bandwidth writes bytes per second, in decimal units.
func Bandwidth(bytesPerSecond float64) string { return withPrefix(bytesPerSecond, "B/s") }

func withPrefix(figure float64, unit string) string {
	prefix := ""
	if figure >= 1 {
		figure, prefix = humanize.ComputeSI(figure)
	}
	return Round(figure) + " " + prefix + unit
}
