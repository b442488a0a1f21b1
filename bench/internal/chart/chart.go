// Package chart draws results as an SVG or PNG image.
package chart

import (
	"fmt"
	"image/color"
	"io"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/ringfab/ringfab/bench/internal/result"
)

// File is the results of one file.
type File struct {
	Name    string
	Results []result.Result
}

// Options say what to draw.
type Options struct {
	Format string // "svg" or "png"
	Metric string // a key of [result.Metrics]; by default the one that suits each test
	Title  string
	Bars   bool // a panel of bars for each size of each test, also for results with ranks
}

const (
	panelWidth, panelHeight = 7 * vg.Inch, 4 * vg.Inch
	margin                  = 12 // points
	titleHeight             = 30
	dotsPerInch             = 128
)

// drawing is a panel or a heat map.
type drawing interface {
	size() (width, height vg.Length)
	draw(draw.Canvas, palette) error
}

// Draw writes one image, with a panel for each test, or a heat map if its results have ranks.
func Draw(w io.Writer, files []File, options Options) error {
	if metrics := result.Metrics(); options.Metric != "" && !slices.Contains(metrics, options.Metric) {
		return fmt.Errorf("--metric %q is not one of %s", options.Metric, strings.Join(metrics, ", "))
	}
	panels, err := group(files, options)
	if err != nil {
		return err
	}
	tiles := draw.Tiles{
		Cols: min(len(panels), 2), Rows: (len(panels) + 1) / 2,
		PadTop: margin, PadBottom: margin, PadLeft: margin, PadRight: margin, PadX: 2 * margin, PadY: 2 * margin,
	}
	var width, height vg.Length
	for _, p := range panels {
		w, h := p.size()
		width, height = max(width, w*vg.Length(tiles.Cols)), max(height, h*vg.Length(tiles.Rows))
	}
	if options.Title != "" {
		tiles.PadTop += titleHeight
		height += titleHeight
	}
	image := newImage(options.Format, width, height)
	canvas := draw.New(image)
	canvas.SetColor(color.White) // an SVG is otherwise transparent, and unreadable on a dark page
	canvas.Fill(canvas.Path())
	if options.Title != "" {
		canvas.FillText(textStyle(15, text.XCenter, text.YTop), vg.Point{X: canvas.Center().X, Y: canvas.Max.Y - margin}, result.Printable(options.Title))
	}
	colors := palette{}
	for i, p := range panels {
		if err := p.draw(tiles.At(canvas, i%tiles.Cols, i/tiles.Cols), colors); err != nil {
			return err
		}
	}
	_, err = image.WriteTo(w)
	return err
}

func newImage(format string, width, height vg.Length) vg.CanvasWriterTo {
	if format == "png" {
		return vgimg.PngCanvas{Canvas: vgimg.NewWith(vgimg.UseWH(width, height), vgimg.UseDPI(dotsPerInch))}
	}
	return vgsvg.New(width, height)
}

func sans(size font.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

func textStyle(size font.Length, x text.XAlignment, y text.YAlignment) text.Style {
	return text.Style{Color: color.Black, Font: sans(size), XAlign: x, YAlign: y, Handler: plot.DefaultTextHandler}
}

// palette gives a label the same look in every panel.
type palette map[string]int

func (p palette) look(label string) (color.Color, draw.GlyphDrawer) {
	if _, known := p[label]; !known {
		p[label] = len(p)
	}
	// Okabe and Ito's colours, which stay apart for colour-blind readers.
	colors := []color.RGBA{
		{0, 114, 178, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255},
		{230, 159, 0, 255}, {86, 180, 233, 255}, {70, 70, 70, 255},
	}
	glyphs := []draw.GlyphDrawer{draw.CircleGlyph{}, draw.BoxGlyph{}, draw.PyramidGlyph{}, draw.RingGlyph{}}
	return colors[p[label]%len(colors)], glyphs[p[label]%len(glyphs)]
}
