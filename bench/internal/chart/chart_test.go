package chart

import (
	"bytes"
	"encoding/xml"
	"image/png"
	"slices"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/bench/internal/result"
)

func rate(engine string, size, window int64, bytesPerS float64) result.Result {
	return result.Result{Test: "send-bw", Engine: engine, Size: size, Window: window, BytesPerS: &bytesPerS}
}

func TestSeriesAreNamedByWhatDiffers(t *testing.T) {
	sweep := []result.Result{rate("io_uring", 64, 128, 1), rate("io_uring", 1<<20, 16, 2)}
	beside, flows, paths := sweep[0], sweep[0], sweep[0]
	beside.Beside, flows.Rails, paths.Rails, paths.RailAddresses = 1<<20, 2, 2, "::1 ::2"
	secured := sweep[0]
	secured.TLS = true
	// pair is a result, and another that the function has changed.
	pair := func(change func(*result.Result)) []File {
		first := sweep[0]
		first.Domains, first.ClientHost, first.ServerHost, first.ClientAddress, first.ServerAddress = 1, "a", "b", "::1", "::2"
		second := first
		change(&second)
		return []File{{"a", []result.Result{first, second}}}
	}
	for _, tc := range []struct {
		name  string
		files []File
		want  []string
	}{
		{"the window follows the size", []File{{"a", sweep}}, []string{"io_uring"}},
		{"engines", []File{{"a", sweep}, {"b", []result.Result{rate("net", 64, 128, 1)}}}, []string{"io_uring", "net"}},
		{"files alone", []File{{"a", sweep}, {"b", sweep}}, []string{"io_uring, a", "io_uring, b"}},
		{"bulk", []File{{"a", []result.Result{sweep[0], beside}}}, []string{"io_uring, no bulk", "io_uring, beside 1 MiB"}},
		{"rails", []File{{"a", []result.Result{sweep[0], flows, paths}}}, []string{"io_uring, no rails", "io_uring, 2 rails", "io_uring, rails ::1 ::2"}},
		{"TLS", []File{{"a", []result.Result{sweep[0], secured}}}, []string{"io_uring, no TLS", "io_uring, TLS"}},
		{"times are repeats", pair(func(r *result.Result) { r.Time = "later" }), []string{"io_uring"}},
		{"no domains is one", pair(func(r *result.Result) { r.Domains = 0 }), []string{"io_uring"}},
		{"domains", pair(func(r *result.Result) { r.Domains = 4 }), []string{"io_uring, domains 1", "io_uring, domains 4"}},
		{"labels", pair(func(r *result.Result) { r.Label = "x" }), []string{"io_uring", `io_uring, "x"`}},
		{"servers", pair(func(r *result.Result) { r.ServerHost = "c" }), []string{"io_uring, to b", "io_uring, to c"}},
		{"clients", pair(func(r *result.Result) { r.ClientHost = "" }), []string{"io_uring, from a", "io_uring, from unknown"}},
		{"networks", pair(func(r *result.Result) { r.ServerAddress = "::3" }), []string{"io_uring, to b (::2)", "io_uring, to b (::3)"}},
		{"servers' engines", pair(func(r *result.Result) { r.ServerEngine = "epoll" }), []string{"io_uring, on both sides", "io_uring, server on epoll"}},
		{"windows", []File{{"a", []result.Result{rate("net", 8, 1, 1), rate("net", 8, 2, 1)}}}, []string{"net, window 1", "net, window 2"}},
	} {
		panels, err := group(tc.files, Options{})
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, s := range panels[0].(*panel).series {
			got = append(got, s.label)
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: %q, want %q", tc.name, got, tc.want)
		}
	}
}

func TestLongLabelsKeepWhatSetsThemApart(t *testing.T) {
	const label = "io_uring, domains 4, from node17.cluster.example.org, to node23.cluster.example.org"
	if got, want := wrap(label, 2), "io_uring, domains 4,\nfrom node17.cluster.example.org,\nto node23.cluster.example.org"; got != want {
		t.Errorf("%q, want %q", got, want)
	}
	if got := wrap(label, maxSeries); strings.Contains(got, "\n") || len(got) >= len(label) {
		t.Errorf("a full panel has no room for %q", got)
	}
}

func TestRepeatsGiveTheirMedian(t *testing.T) {
	panels, err := group([]File{{"a", []result.Result{rate("net", 8, 1, 90), rate("net", 8, 1, 1), rate("net", 8, 1, 4)}}}, Options{})
	if err != nil || !slices.Equal(panels[0].(*panel).series[0].main, []point{{8, 4}}) {
		t.Errorf("%+v, %v", panels, err)
	}
}

func TestBarsSplitASweep(t *testing.T) {
	small, large := rate("net", 64, 1, 640), rate("net", 1<<20, 1, 1e9)
	small.MsgsPerS, large.MsgsPerS = new(10.0), new(1e3)
	panels, err := group([]File{{"a", []result.Result{small, large}}}, Options{Bars: true})
	if err != nil || len(panels) != 2 || panels[0].(*panel).metric != "msgs_per_s" || panels[1].(*panel).metric != "bytes_per_s" {
		t.Errorf("%+v, %v", panels, err)
	}
}

func TestDraw(t *testing.T) {
	latency := func(size int64, us float64) result.Result {
		return result.Result{Test: "send-lat", Engine: "<epoll>", Size: size, RoundTrip: result.Half, P50US: &us, P99US: new(2 * us)}
	}
	files := []File{{"a", []result.Result{latency(0, 4), latency(4096, 900), rate("net", 0, 1, 0)}}}
	var image bytes.Buffer
	if err := Draw(&image, files, Options{Format: "svg", Title: "Title"}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"<svg", "Title", "send-lat", "half the round trip", "4 KiB", "&lt;epoll&gt;", "send-bw, 0 B"} {
		if !strings.Contains(image.String(), want) {
			t.Errorf("the SVG has no %q", want)
		}
	}
	image.Reset()
	if err := Draw(&image, files, Options{Format: "png", Metric: "p99_us"}); err != nil {
		t.Fatal(err)
	}
	if config, err := png.DecodeConfig(&image); err != nil || config.Width != 7*dotsPerInch {
		t.Errorf("the PNG of one panel: %+v, %v", config, err)
	}
}

func TestTextStaysTextInAnSVG(t *testing.T) {
	const text = "\x1b<b>&"
	plain, ranked := rate(text, 8, 1, 1), job(3, nil)
	plain.Test, plain.Label = text, text
	for i := range ranked {
		ranked[i].Test, ranked[i].Label, ranked[i].ClientHost, ranked[i].ServerHost = text, text, text, text
	}
	for _, results := range [][]result.Result{{plain}, ranked} {
		words := wordsOfSVG(t, results, Options{Title: text})
		if !strings.Contains(words, `\x1b<b>&`) {
			t.Errorf("the text is lost:\n%s", words)
		}
	}
}

// wordsOfSVG draws the results, and returns the texts in the image. That must be sound XML.
func wordsOfSVG(t *testing.T, results []result.Result, options Options) string {
	t.Helper()
	var image bytes.Buffer
	options.Format = "svg"
	if err := Draw(&image, []File{{"a", results}}, options); err != nil {
		t.Fatal(err)
	}
	var svg struct {
		Texts []string `xml:"g>text"`
	}
	if err := xml.Unmarshal(image.Bytes(), &svg); err != nil {
		t.Fatal(err)
	}
	return strings.Join(svg.Texts, "\n")
}

func TestWhatCannotBeDrawn(t *testing.T) {
	for _, tc := range []struct {
		value        float64
		metric, want string
	}{{1, "speed", `"speed" is not one of`}, {1, "p50_us", "no result has"}, {-1, "", "no measured value"}, {1e308, "", "no measured value"}} {
		err := Draw(new(bytes.Buffer), []File{{"a", []result.Result{rate("net", 1, 1, tc.value)}}}, Options{Metric: tc.metric})
		if err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%+v: %v", tc, err)
		}
	}
}
