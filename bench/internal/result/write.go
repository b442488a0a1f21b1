package result

import (
	"encoding/csv"
	"encoding/json"
	"io"
	"strconv"
)

// A Writer prints each result as soon as it is given one.
type Writer func(*Result) error

// NewJSON returns a writer of one JSON object per line.
func NewJSON(w io.Writer) Writer {
	encoder := json.NewEncoder(w)
	return func(r *Result) error { return encoder.Encode(r) }
}

// NewCSV returns a writer of a header and one row per result.
func NewCSV(w io.Writer) Writer {
	encoder, started := csv.NewWriter(w), false
	return func(r *Result) error {
		var header, row []string
		for _, column := range r.columns() {
			header, row = append(header, column.name), append(row, formatCell(column.field))
		}
		if started {
			return encoder.WriteAll([][]string{row})
		}
		started = true
		return encoder.WriteAll([][]string{header, row})
	}
}

func formatCell(field any) string {
	switch field := field.(type) {
	case *string:
		return *field
	case *int64:
		return strconv.FormatInt(*field, 10)
	case *float64:
		return strconv.FormatFloat(*field, 'f', -1, 64)
	case *bool:
		// Spreadsheets translate the words true and false.
		if *field {
			return "1"
		}
		return "0"
	case **int64:
		if *field != nil {
			return formatCell(*field)
		}
	case **float64:
		if *field != nil {
			return formatCell(*field)
		}
	}
	return ""
}
