package result

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// "4,000" would otherwise pass for 4.
var roundThousands = regexp.MustCompile(`^[1-9]\d{0,2}[.,]000$`)

func newCSVReader(text io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(text)
	reader.Comma, reader.FieldsPerRecord = separator, -1
	return reader
}

// firstRow returns nil for text that is not CSV, as a title need not be.
func firstRow(text []byte, separator rune) []string {
	row, err := newCSVReader(bytes.NewReader(text), separator).Read()
	if err != nil {
		return nil
	}
	return row
}

// parseHeader returns the names in a header and what parts them, or nil for any other line.
// The rest of the text starts with that line, which a quoted name may outrun.
func parseHeader(line, rest []byte) (header []string, separator rune) {
	if !bytes.Contains(bytes.ToLower(line), []byte("format")) { // a large file may have no header at all
		return nil, 0
	}
	for _, separator := range ",;\t" {
		if names := normalize(firstRow(rest, separator)); isHeader(names) {
			return names, separator
		}
	}
	return nil, 0
}

func isHeader(names []string) bool {
	return slices.Contains(names, "format") && slices.Contains(names, "test") && slices.Contains(names, "size")
}

// checkTitle keeps results from being skipped as a title, after a spreadsheet has sorted the header among them.
func checkTitle(title []byte, header []string, separator rune) error {
	number := 0
	for line := range bytes.Lines(title) {
		number++
		if !bytes.ContainsRune(line, separator) {
			continue
		}
		if _, err := parseRow(header, firstRow(line, separator)); err == nil {
			return fmt.Errorf("line %d is a result above the header; move the header to the top", number)
		}
	}
	return nil
}

// readCSV reads the table whose header is at text[start].
func readCSV(text []byte, start int, separator rune) ([]Result, error) {
	// Empty lines in place of the title keep the line numbers of errors right.
	blank := strings.Repeat("\n", bytes.Count(text[:start], []byte("\n")))
	reader := newCSVReader(io.MultiReader(strings.NewReader(blank), bytes.NewReader(text[start:])), separator)
	var header []string
	var results []Result
	var stray error // from a line of prose, which is a title if the header of a joined file follows
	for {
		row, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return results, stray
		} else if err != nil {
			return nil, err
		}
		names := normalize(row)
		if isHeader(names) {
			header, stray = names, nil
			continue
		}
		r, err := parseRow(header, row)
		if err != nil {
			line, _ := reader.FieldPos(0)
			err = fmt.Errorf("line %d: %w", line, err)
		}
		switch isProse := r.Format == 0 && r.Size < 0; {
		case strings.Join(names, "") == "", isProse && strings.HasPrefix(names[0], "#"):
		case isProse:
			stray = cmp.Or(stray, err)
		case stray != nil || err != nil:
			return nil, cmp.Or(stray, err)
		case len(results) == maxResults:
			return nil, errTooMany
		default:
			results = append(results, r)
		}
	}
}

func normalize(row []string) []string {
	names := make([]string, len(row))
	for i, cell := range row {
		names[i] = strings.ToLower(strings.TrimSpace(cell))
	}
	return names
}

func parseRow(header, row []string) (Result, error) {
	r := Result{Size: -1}
	var first error
	if len(row) > len(header) && strings.Join(row[len(header):], "") != "" {
		first = fmt.Errorf("%d cells under a header of %d; are decimal commas unquoted?", len(row), len(header))
	}
	for _, column := range r.columns() {
		i := slices.Index(header, column.name)
		if i < 0 || i >= len(row) || strings.TrimSpace(row[i]) == "" {
			continue
		}
		if err := parseCell(column.field, strings.TrimSpace(row[i])); err != nil {
			first = cmp.Or(first, fmt.Errorf("%s %.60q %w", column.name, row[i], err))
		}
	}
	return r, r.check(first)
}

func parseCell(field any, text string) error {
	if !utf8.ValidString(text) {
		return errNotUTF8
	}
	switch field.(type) {
	case *string:
		text = unguard(text)
	case *int64, **int64:
		if roundThousands.MatchString(text) {
			return errors.New("may be in thousands; save whole numbers without decimals or thousands separators")
		}
	}
	return setField(field, text)
}
