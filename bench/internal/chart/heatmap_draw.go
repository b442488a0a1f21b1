package chart

import (
	"fmt"
	"image/color"
	"math"
	"strconv"

	"github.com/dustin/go-humanize/english"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/ringfab/ringfab/bench/internal/parse"
)

// The parts of a heat map, in points.
const (
	gridSide    = 432
	headHeight  = 44
	footHeight  = 40
	namesWidth  = 120
	legendWidth = 150
	lineHeight  = 14

	mostRanksWithValues = 16
	mostRanksWithHosts  = 32
	mostTicks           = 16
	mostWorstLinks      = 10
)

func (h *heatMap) size() (width, height vg.Length) {
	return namesWidth + gridSide + legendWidth + 3*margin, headHeight + gridSide + footHeight + 2*margin
}

// grid places the cells, with rank 0 at the top left.
type grid struct {
	draw.Canvas
	step vg.Length
}

func (g grid) box(p pair) vg.Rectangle {
	corner := vg.Point{X: g.Min.X + g.step*vg.Length(p.server), Y: g.Max.Y - g.step*vg.Length(p.client+1)}
	return vg.Rectangle{Min: corner, Max: corner.Add(vg.Point{X: g.step, Y: g.step})}
}

func (g grid) center(p pair) vg.Point {
	return g.box(p).Min.Add(vg.Point{X: g.step / 2, Y: g.step / 2})
}

func fill(canvas draw.Canvas, box vg.Rectangle, c color.Color) {
	canvas.SetColor(c)
	canvas.Fill(box.Path())
}

func (h *heatMap) draw(canvas draw.Canvas, _ palette) error {
	g := grid{canvas, gridSide / vg.Length(h.ranks)}
	g.Min = vg.Point{X: canvas.Min.X + namesWidth, Y: canvas.Max.Y - headHeight - gridSide}
	g.Max = g.Min.Add(vg.Point{X: gridSide, Y: gridSide})
	title := vg.Point{X: g.Center().X, Y: canvas.Max.Y}
	canvas.FillText(textStyle(13, text.XCenter, text.YTop), title, shorten(h.test)+", "+parse.FormatSize(h.messageSize))
	canvas.FillText(textStyle(10, text.XCenter, text.YTop), title.Sub(vg.Point{Y: 20}), elide(h.label, 2*lineHead, 2*lineTail)+": "+h.unit())

	cells := h.worstFirst()
	scale := newScale(cells, h.isRate())
	h.drawCells(g, scale)
	h.drawAxes(g)
	h.drawLegend(canvas, vg.Point{X: g.Max.X + margin, Y: g.Max.Y}, cells, scale)
	return nil
}

func (h *heatMap) drawCells(g grid, scale scale) {
	style := textStyle(min(12, g.step/3.6), text.XCenter, text.YCenter)
	for client := range h.ranks {
		row, values := make([]shade, h.ranks), make([]string, h.ranks)
		for server := range h.ranks {
			row[server], values[server] = h.look(pair{client, server}, scale)
		}
		g.fillRow(client, row)
		for server := int64(0); server < h.ranks && h.ranks <= mostRanksWithValues; server++ {
			style.Color = row[server].text
			g.FillText(style, g.center(pair{client, server}), values[server])
		}
	}
}

func (h *heatMap) look(p pair, scale scale) (shade, string) {
	switch c := h.cells[p]; {
	case c != nil:
		return scale.shadeOf(c.value()), short(c.value())
	case p.client == p.server:
		return shade{fill: color.White, text: color.Black}, ""
	}
	return shade{fill: missingFill, text: color.Black}, "none"
}

// fillRow paints neighbours of one shade at once, which keeps an SVG small.
func (g grid) fillRow(client int64, row []shade) {
	box := g.box(pair{client, 0})
	for server, shade := range row {
		if next := server + 1; next == len(row) || row[next] != shade {
			box.Max.X = g.Min.X + g.step*vg.Length(next)
			fill(g.Canvas, box, shade.fill)
			box.Min.X = box.Max.X
		}
	}
}

// drawAxes names and rules off every rank, or every few if there are many.
func (h *heatMap) drawAxes(g grid) {
	every := int64(1)
	for h.ranks > mostRanksWithHosts && h.ranks > every*mostTicks {
		every *= 2
	}
	rule := draw.LineStyle{Color: color.Gray{Y: 200}, Width: 0.4}
	for rank := int64(0); rank < h.ranks; rank += every {
		number, at, box := strconv.FormatInt(rank, 10), g.center(pair{rank, rank}), g.box(pair{rank, rank})
		g.StrokeLine2(rule, box.Min.X, g.Min.Y, box.Min.X, g.Max.Y)
		g.StrokeLine2(rule, g.Min.X, box.Max.Y, g.Max.X, box.Max.Y)
		g.FillText(textStyle(9, text.XCenter, text.YTop), vg.Point{X: at.X, Y: g.Min.Y - 4}, number)
		if every == 1 {
			number = elide(withoutDomain(h.ends[rank].host), 6, 8) + "  " + number
		}
		g.FillText(textStyle(9, text.XRight, text.YCenter), vg.Point{X: g.Min.X - 4, Y: at.Y}, number)
	}
	g.SetLineStyle(rule)
	g.Stroke(g.Path())

	style := textStyle(10, text.XCenter, text.YTop)
	g.FillText(style, vg.Point{X: g.Center().X, Y: g.Min.Y - 22}, "server's rank")
	style.Rotation = math.Pi / 2
	g.FillText(style, vg.Point{X: g.Min.X - either[vg.Length](every == 1, namesWidth, 44), Y: g.Center().Y}, "client's rank")
}

// drawLegend also lists the worst links, since the ranks of one cell among thousands are hard to read off.
func (h *heatMap) drawLegend(canvas draw.Canvas, at vg.Point, worstFirst []*cell, scale scale) {
	const swatch = 10
	line := func(c color.Color, words string) {
		at.Y -= lineHeight
		indent := vg.Point{}
		if c != nil {
			fill(canvas, vg.Rectangle{Min: at, Max: at.Add(vg.Point{X: swatch, Y: swatch})}, c)
			indent.X = swatch + 4
		}
		canvas.FillText(textStyle(9, text.XLeft, text.YBottom), at.Add(indent), words)
	}
	if address := h.ends[0].address; address != "" { // which tells one network's map from another's
		line(nil, "Rank 0 is "+elide(address, 12, 8))
	}
	line(nil, "Usual: "+short(scale.usual))
	for i, shade := range shades {
		line(shade.fill, scale.describe(i))
	}
	if n := h.missing(); n > 0 {
		line(missingFill, english.Plural(n, "pair", "")+" without a result")
	}
	at.Y -= lineHeight
	line(nil, "Worst, from client to server:")
	for _, c := range worstFirst[:min(len(worstFirst), mostWorstLinks)] {
		line(scale.shadeOf(c.value()).fill, fmt.Sprintf("%d → %d: %s", c.client, c.server, short(c.value())))
	}
}
