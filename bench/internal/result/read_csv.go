package result

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

func readCSV(text []byte) ([]Result, error) {
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comma, reader.FieldsPerRecord = separator(text), -1
	var header []string
	var results []Result
	for {
		row, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return results, nil
		} else if err != nil {
			return nil, err
		}
		line, _ := reader.FieldPos(0)
		switch names := normalize(row); {
		case strings.Join(names, "") == "", strings.HasPrefix(names[0], "sep="):
		case slices.Contains(names, "test") && slices.Contains(names, "size"):
			header = names // again in the middle, if files were joined
		case header == nil:
			return nil, fmt.Errorf(`line %d is neither JSON nor a CSV header with "test" and "size"; write results with --csv or --json`, line)
		default:
			r := Result{Size: -1}
			if err := r.check(r.setRow(header, row)); err != nil {
				return nil, fmt.Errorf("line %d: %w", line, err)
			}
			if results = append(results, r); len(results) > maxResults {
				return nil, errTooMany
			}
		}
	}
}

// separator finds the first of the characters that spreadsheets put between cells.
func separator(text []byte) rune {
	if i := bytes.IndexAny(text, ",;\t"); i >= 0 {
		return rune(text[i])
	}
	return ','
}

func normalize(row []string) []string {
	names := make([]string, len(row))
	for i, cell := range row {
		names[i] = strings.ToLower(strings.TrimSpace(cell))
	}
	return names
}

func (r *Result) setRow(header, row []string) error {
	if len(row) > len(header) && strings.Join(row[len(header):], "") != "" {
		return fmt.Errorf("%d cells under a header of %d; are decimal commas unquoted?", len(row), len(header))
	}
	var first error
	for _, column := range r.columns() {
		i := slices.Index(header, column.name)
		if i < 0 || i >= len(row) || strings.TrimSpace(row[i]) == "" {
			continue
		}
		if err := parseCell(column.field, strings.TrimSpace(row[i])); err != nil {
			first = cmp.Or(first, fmt.Errorf("%s %q %w", column.name, row[i], err))
		}
	}
	return first
}

func parseCell(field any, text string) (err error) {
	switch field := field.(type) {
	case *string:
		*field = unguard(text)
	case *bool:
		if *field, err = strconv.ParseBool(text); err != nil {
			return errors.New("is not 0 or 1")
		}
	case *float64:
		*field, err = parseNumber(text)
	case **float64:
		*field = new(float64)
		**field, err = parseNumber(text)
	case *int64:
		*field, err = parseWhole(text)
	case **int64:
		*field = new(int64)
		**field, err = parseWhole(text)
	}
	return err
}

// parseNumber takes a decimal point or a decimal comma.
func parseNumber(text string) (float64, error) {
	number, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return 0, errors.New("is not a plain number; save it without units or thousands separators")
	}
	return number, nil
}

func parseWhole(text string) (int64, error) {
	number, err := parseNumber(text)
	if err != nil {
		return 0, err
	}
	// "4,000" would otherwise pass for 4.
	isGrouped := strings.HasSuffix(text, ",000") || strings.HasSuffix(text, ".000")
	if isGrouped || number != math.Trunc(number) || math.Abs(number) > 1<<62 {
		return 0, errors.New("is not a whole number; save it without thousands separators")
	}
	return int64(number), nil
}
