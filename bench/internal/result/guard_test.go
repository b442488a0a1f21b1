package result

import (
	"encoding/csv"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// viaCSV returns a label's cell as another program sees it, and the label as ringbench reads it back.
func viaCSV(t rapid.TB, label string) (cell, readBack string) {
	var file strings.Builder
	if err := NewCSV(&file)(&Result{Format: Format, Test: "rpc", Label: label}); err != nil {
		t.Fatal(err)
	}
	rows, err := csv.NewReader(strings.NewReader(file.String())).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	results, err := Read(strings.NewReader(file.String()))
	if err != nil {
		t.Fatal(err)
	}
	return rows[1][slices.Index(rows[0], "label")], results[0].Label
}

func TestTextStaysTextInASpreadsheet(t *testing.T) {
	cells := map[string]string{
		"\t=1": `'\t=1`, "\r=1": `'\r=1`, "a\nb": `'a\nb`, "a;=1": `'a\x3b=1`, "  a  ": `'  a\x20\x20`, `=a\b`: `'=a\\b`, "\ufeffa": `'\ufeffa`,
	}
	for _, label := range []string{
		"=1+1", "+a", "-a", "@a", `=T("a","b")`, "'a", "007", "1e5", "1,5", "50%", "$5", "(5)", "3/4", "1-2", "12:30", "9 PM",
		"2026-01-02", "2026-01-02T03:04:05", "SEPT2", "1 March", "TRUE", "#N/A", "192.168.100.200",
	} {
		cells[label] = "'" + label
	}
	for _, label := range []string{"", "node1", "100GbE", "may", "a-b", "a, b; c", `a "b"`, `a\tb`, "größe", "192.0.2.1", "::1", "2026-01-02T03:04:05Z"} {
		cells[label] = label
	}
	for label, want := range cells {
		if cell, readBack := viaCSV(t, label); cell != want || readBack != label {
			t.Errorf("%q has the cell %q, want %q, and reads back as %q", label, cell, want, readBack)
		}
	}
}

func TestAnyTextReadsBackAndStartsNoFormula(t *testing.T) {
	awkward := rapid.StringOf(rapid.RuneFrom([]rune("=+-@'\"\\;, \t\r\n\x00\u00a0\ufeffx1")))
	raw := rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) })
	rapid.Check(t, func(t *rapid.T) {
		label := rapid.OneOf(awkward, raw, rapid.String()).Draw(t, "label")
		cell, readBack := viaCSV(t, label)
		if readBack != label || cell != Printable(cell) {
			t.Fatalf("the cell %q reads back as %q", cell, readBack)
		}
		for part := range strings.SplitSeq(cell, ";") {
			if strings.IndexAny(part, "=+-@") == 0 {
				t.Fatalf("a formula in %q", cell)
			}
		}
	})
}

func TestASemicolonIsQuoted(t *testing.T) {
	if got := formatCell(new("a;b")); got != `"a;b"` {
		t.Errorf("the cell is %s", got)
	}
}

func TestNoFigureLooksLikeGroupedThousands(t *testing.T) {
	for figure, want := range map[float64]string{259.839: "259.8390", 259.83: "259.83", 259839: "259839"} {
		if got := formatCell(&figure); got != want {
			t.Errorf("the cell is %s, want %s", got, want)
		}
	}
}
