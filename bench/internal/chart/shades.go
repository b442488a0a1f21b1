package chart

import (
	"cmp"
	"image/color"
	"slices"

	"github.com/ringfab/ringfab/bench/internal/result"
)

// shade is the colour of the links that are at least factor times worse than usual.
type shade struct {
	factor     float64
	fill, text color.Color
}

// The shades are fixed, so noise stays pale and one very slow link does not hide another.
// They darken from step to step, which also holds for colour-blind readers.
var (
	shades = []shade{
		{0, color.RGBA{198, 226, 240, 255}, color.Black},
		{1 / 1.25, color.RGBA{255, 247, 222, 255}, color.Black},
		{1.25, color.RGBA{253, 204, 138, 255}, color.Black},
		{1.5, color.RGBA{247, 134, 70, 255}, color.Black},
		{2, color.RGBA{208, 40, 28, 255}, color.White},
		{4, color.RGBA{103, 0, 13, 255}, color.White},
	}
	missingFill = color.Gray{Y: 150}
)

// scale relates a heat map's values to its shades.
type scale struct {
	usual, unit float64
	isRate      bool
}

// newScale goes by the links that cross the network, if there are any.
func newScale(worstFirst []*cell, isRate bool) scale {
	links := slices.DeleteFunc(slices.Clone(worstFirst), func(c *cell) bool { return c.withinAHost })
	if len(links) == 0 {
		links = slices.Clone(worstFirst)
	}
	slices.Reverse(links)
	usual := result.Usual(links).value()
	// Most links have no retransmits. Then the worst gets the darkest shade.
	most, darkest := max(worstFirst[0].value(), links[0].value()), shades[len(shades)-1].factor
	return scale{usual, cmp.Or(usual, most/darkest, 1), isRate}
}

// start is the best value that has the shade.
func (s scale) start(shade shade) float64 {
	if s.isRate {
		return s.unit / shade.factor
	}
	return s.unit * shade.factor
}

func (s scale) shadeOf(value float64) shade {
	for _, shade := range slices.Backward(shades[1:]) {
		if start := s.start(shade); value == start || (value < start) == s.isRate {
			return shade
		}
	}
	return shades[0]
}

// describe gives the values of the shade with that index.
func (s scale) describe(index int) string {
	better, worse := "under ", " or more"
	if s.isRate {
		better, worse = "over ", " or less"
	}
	switch index {
	case 0:
		return better + short(s.start(shades[1]))
	case len(shades) - 1:
		return short(s.start(shades[index])) + worse
	}
	from, to := s.start(shades[index]), s.start(shades[index+1])
	return short(min(from, to)) + " to " + short(max(from, to))
}
