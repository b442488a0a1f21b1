package chart

import (
	"fmt"
	"image/color"
	"math"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/recorder"

	"github.com/ringfab/ringfab/bench/internal/result"
)

const absent = -1

// job has a result for each pair of ranks, from the lower one. Their latency is 10 µs, but for the odd ones.
func job(ranks int64, odd map[pair]float64) (results []result.Result) {
	for client := range ranks {
		for server := client + 1; server < ranks; server++ {
			us, isOdd := odd[pair{client, server}]
			if us != absent {
				results = append(results, between(client, server, either(isOdd, us, 10)))
			}
		}
	}
	return results
}

func between(client, server int64, us float64) result.Result {
	return result.Result{
		Test: "send-lat", Size: 64, Engine: "io_uring", RoundTrip: result.Half, P50US: &us, ClientRank: &client, ServerRank: &server,
		ClientHost: fmt.Sprint("node", client), ServerHost: fmt.Sprint("node", server),
		ClientAddress: fmt.Sprint("192.0.2.", client), ServerAddress: fmt.Sprint("192.0.2.", server),
	}
}

// colorOfCell replays a drawing whose top left is the origin. Pixels would take seconds under the race detector.
func colorOfCell(drawn *recorder.Canvas, ranks int64, p pair) (top color.Color) {
	step := gridSide / vg.Length(ranks)
	x, y := namesWidth+step*(vg.Length(p.server)+0.5), -headHeight-step*(vg.Length(p.client)+0.5)
	var current color.Color
	for _, action := range drawn.Actions {
		switch action := action.(type) {
		case *recorder.SetColor:
			current = action.Color
		case *recorder.Fill:
			if from, to := action.Path[0].Pos, action.Path[2].Pos; from.X < x && x < to.X && from.Y < y && y < to.Y {
				top = current
			}
		}
	}
	return top
}

func TestAHeatMapShowsSlowAndMissingPairs(t *testing.T) {
	for _, ranks := range []int64{5, 128} {
		results := job(ranks, map[pair]float64{{0, 2}: 900, {1, 3}: 21, {2, 4}: absent})
		drawings, err := group([]File{{"a", results}}, Options{})
		if err != nil {
			t.Fatal(err)
		}
		var drawn recorder.Canvas
		if err := drawings[0].draw(draw.Canvas{Canvas: &drawn}, nil); err != nil {
			t.Fatal(err)
		}
		for p, want := range map[pair]color.Color{
			{0, 1}: shades[1].fill, {0, 2}: shades[5].fill, {2, 0}: missingFill, {1, 3}: shades[4].fill,
			{2, 4}: missingFill, {3, 3}: color.White,
		} {
			if got := colorOfCell(&drawn, ranks, p); got != want {
				t.Errorf("of %d ranks, %v is %v, want %v", ranks, p, got, want)
			}
		}
	}
}

func TestTheWordsOfAHeatMap(t *testing.T) {
	oneWay := job(3, map[pair]float64{{0, 2}: 30, {1, 2}: absent})
	for _, tc := range []struct {
		results []result.Result
		options Options
		wants   []string
	}{
		{oneWay, Options{}, []string{"send-lat, 64 B", "node2  2", "Rank 0 is 192.0.2.0", "Usual: 10", "0 → 2: 30\n0 → 1: 10", "4 pairs without", "none"}},
		{append(job(3, nil), between(1, 0, 77)), Options{}, []string{"server's rank", "1 → 0: 77", "2 pairs without"}},
		{oneWay, Options{Bars: true}, []string{"to 1 on node1", "to 2 on node2"}},
	} {
		words := wordsOfSVG(t, tc.results, tc.options)
		for _, want := range tc.wants {
			if !strings.Contains(words, want) {
				t.Errorf("no %q in:\n%s", want, words)
			}
		}
	}
}

func TestOnlyRepeatsShareACell(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*result.Result)
		maps   int
	}{
		"a repeat":                          {func(*result.Result) {}, 1},
		"another size":                      {func(r *result.Result) { r.Size = 8 }, 2},
		"another label":                     {func(r *result.Result) { r.Label = "x" }, 2},
		"another host":                      {func(r *result.Result) { r.ServerHost = "x" }, 2},
		"another network":                   {func(r *result.Result) { r.ServerAddress = "::1" }, 2},
		"a further rank on another network": {func(r *result.Result) { *r.ServerRank, r.ClientAddress = 3, "::1" }, 2},
		"no ranks":                          {func(r *result.Result) { r.ClientRank, r.ServerRank = nil, nil }, 2},
	} {
		again := between(0, 1, 30)
		tc.change(&again)
		drawings, err := group([]File{{"a", append(job(3, nil), again)}}, Options{})
		if err != nil || len(drawings) != tc.maps {
			t.Fatalf("%s: %d drawings, want %d: %v", name, len(drawings), tc.maps, err)
		}
		if got, want := drawings[0].(*heatMap).cells[pair{0, 1}].value(), either(tc.maps == 1, 20.0, 10.0); got != want {
			t.Errorf("%s: the cell has %v, want %v", name, got, want)
		}
	}
}

func TestShades(t *testing.T) {
	for _, tc := range []struct {
		name   string
		isRate bool
		values []float64 // worst first; negative for a pair within a host
		want   []int
	}{
		{"noise", false, []float64{11, 10, 9}, []int{1, 1, 1}},
		{"times", false, []float64{40, 15, 10, 10, 2}, []int{5, 3, 1, 1, 0}},
		{"a slow host of three", false, []float64{200, 200, 200, 200, 10, 10}, []int{5, 5, 5, 5, 1, 1}},
		{"two ranks to a host", false, []float64{10, 10, -1, -1}, []int{1, 1, 0, 0}},
		{"rates", true, []float64{0, 5, 10, 10, 20}, []int{5, 4, 1, 1, 0}},
		{"retransmits", false, []float64{3, 0, 0}, []int{5, 0, 0}},
	} {
		var cells []*cell
		for _, value := range tc.values {
			cells = append(cells, &cell{repeats: []float64{math.Abs(value)}, withinAHost: value < 0})
		}
		var got []int
		for _, c := range cells {
			got = append(got, slices.Index(shades, newScale(cells, tc.isRate).shadeOf(c.value())))
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: shades %v, want %v", tc.name, got, tc.want)
		}
	}
}

func TestHeatMapsThatCannotBeDrawn(t *testing.T) {
	var manyJobs []result.Result
	for i := range maxPanels + 1 {
		manyJobs = append(manyJobs, between(0, 1, 1))
		manyJobs[i].ClientHost = fmt.Sprint(i)
	}
	for want, results := range map[string][]result.Result{
		"takes 512 ranks": {between(0, 1<<40, 1)}, "no measured value": {between(0, 1, -5)}, "too many": manyJobs,
	} {
		if _, err := group([]File{{"a", results}}, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v, want %q", err, want)
		}
	}
}

func TestLongHostNamesStayApart(t *testing.T) {
	for format, want := range map[string]string{
		"gpu-%d.rack7.cluster.example.org":                         "from gpu-8",
		"gpu.a-rack-with-the-number-%d.in-the.cluster.example.org": "9: io_uring",
	} {
		var results []result.Result
		for i := range 9 {
			r := between(0, 1, 10)
			r.ClientHost, r.ClientRank, r.ServerRank = fmt.Sprintf(format, i), nil, nil
			results = append(results, r)
		}
		if words := wordsOfSVG(t, results, Options{}); !strings.Contains(words, want) {
			t.Errorf("no %q in:\n%s", want, words)
		}
	}
}
