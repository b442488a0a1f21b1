package chart

import (
	"image/color"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/ringfab/ringfab/bench/internal/parse"
)

// extent is the range of a panel's data.
type extent struct {
	sizes       []int64 // in order
	least, most float64
}

func (p *panel) extent() (extent, error) {
	e := extent{least: math.Inf(1)}
	for _, s := range p.series {
		for _, point := range slices.Concat(s.main, s.tail) {
			if err := p.check(point.value); err != nil {
				return e, err
			}
			e.sizes = append(e.sizes, point.size)
			e.least, e.most = min(e.least, point.value), max(e.most, point.value)
		}
	}
	slices.Sort(e.sizes)
	e.sizes = slices.Compact(e.sizes)
	if e.most == 0 {
		e.most = 1
	}
	return e, nil
}

func (p *panel) size() (width, height vg.Length) { return panelWidth, panelHeight }

func (p *panel) draw(canvas draw.Canvas, colors palette) error {
	e, err := p.extent()
	if err != nil {
		return err
	}
	figure := plot.New()
	figure.Title.Text, figure.Title.TextStyle.Font, figure.Title.Padding = shorten(p.test), sans(13), 8
	for _, axis := range []*plot.Axis{&figure.X, &figure.Y} {
		axis.Label.TextStyle.Font, axis.Tick.Label.Font, axis.Label.Padding = sans(10), sans(9), 6
	}
	if len(e.sizes) == 1 {
		return p.drawBars(canvas, figure, e, colors)
	}
	return p.drawLines(canvas, figure, e, colors)
}

func (p *panel) drawLines(canvas draw.Canvas, figure *plot.Plot, e extent, colors palette) error {
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 230}, color.Gray{Y: 230}
	figure.Add(grid)
	legend := plot.NewLegend()
	legend.TextStyle.Font, legend.Top, legend.Left, legend.Padding, legend.YOffs = sans(9), true, true, 3, -2*margin
	figure.X.Label.Text, figure.Y.Label.Text = "size", p.unit()
	// Bandwidth is read at its top end, so it stays linear. The logarithms are
	// taken here because plot.LogScale misplaces the axis label and shrinks the panel.
	isLog := e.least > 0 && e.most/e.least > 30 && p.metric != "bytes_per_s"
	for i, s := range p.series {
		line, marks, err := plotter.NewLinePoints(coordinates(s.main, isLog))
		if err != nil {
			return err
		}
		line.Color, marks.Shape = colors.look(s.label)
		line.Width, marks.Color, marks.Radius = 1.5, line.Color, 2.5
		figure.Add(line, marks)
		legend.Add(p.caption(i), line, marks)
		if len(s.tail) > 0 {
			figure.Add(&plotter.Line{XYs: coordinates(s.tail, isLog), LineStyle: draw.LineStyle{Color: line.Color, Width: 1, Dashes: []vg.Length{3, 3}}})
			figure.Y.Label.Text = strings.Replace(p.unit(), "p50", "p50 and p99 (dashed)", 1)
		}
	}
	figure.X.Tick.Marker = sizeTicks(e.sizes)
	if isLog {
		figure.Y.Min, figure.Y.Max, figure.Y.Tick.Marker = math.Log10(e.least/1.3), math.Log10(e.most*1.3), plot.TickerFunc(logTicks)
	} else {
		figure.Y.Min, figure.Y.Max, figure.Y.Tick.Marker = 0, e.most*1.08, plot.TickerFunc(linearTicks)
	}
	// The legend has a strip of its own, where it cannot hide a line.
	strip := legend.Rectangle(canvas).Size().X + margin
	figure.Draw(draw.Crop(canvas, 0, -strip, 0, 0))
	legend.Draw(draw.Crop(canvas, canvas.Size().X-strip+margin, 0, 0, 0))
	return nil
}

func (p *panel) drawBars(canvas draw.Canvas, figure *plot.Plot, e extent, colors palette) error {
	figure.Title.Text += ", " + parse.FormatSize(e.sizes[0])
	figure.X.Label.Text = p.unit()
	count := len(p.series)
	names, longest := make([]string, count), 0.0
	var values plotter.XYLabels
	for i, s := range p.series {
		row, value := count-1-i, s.main[0].value // the first is on top
		bar, err := plotter.NewBarChart(plotter.Values{value}, min(30, panelHeight/2/vg.Length(count)))
		if err != nil {
			return err
		}
		bar.Color, _ = colors.look(s.label)
		bar.Horizontal, bar.XMin, bar.LineStyle.Width = true, float64(row), 0
		figure.Add(bar)
		label := short(value)
		if len(s.tail) > 0 {
			label += " (p99 " + short(s.tail[0].value) + ")"
		}
		names[row], longest = p.caption(i), max(longest, value)
		values.XYs, values.Labels = append(values.XYs, plotter.XY{X: value, Y: float64(row)}), append(values.Labels, label)
	}
	labels, err := plotter.NewLabels(values)
	if err != nil {
		return err
	}
	labels.Offset.X = 4
	for i := range labels.TextStyle {
		labels.TextStyle[i].Font, labels.TextStyle[i].YAlign = sans(9), text.YCenter
	}
	figure.Add(labels)
	figure.NominalY(names...)
	figure.Y.Min, figure.Y.Max = -0.6, float64(count)-0.4
	figure.X.Min, figure.X.Max, figure.X.Tick.Marker = 0, e.most, plot.TickerFunc(linearTicks)
	if longest > 0 {
		figure.X.Max = longest * 1.2
	}
	figure.Draw(canvas)
	return nil
}

func coordinates(points []point, isLog bool) plotter.XYs {
	xys := make(plotter.XYs, len(points))
	for i, point := range points {
		xys[i] = plotter.XY{X: position(point.size), Y: point.value}
		if isLog {
			xys[i].Y = math.Log10(point.value)
		}
	}
	return xys
}
