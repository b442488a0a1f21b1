package result

import (
	"encoding/json"
	"io"
	"strconv"
	"strings"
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
	started := false
	return func(r *Result) error {
		var header, row []string
		for _, column := range r.columns() {
			header, row = append(header, column.name), append(row, formatCell(column.field))
		}
		text := strings.Join(row, ",") + "\n"
		if !started {
			started, text = true, strings.Join(header, ",")+"\n"+text
		}
		_, err := io.WriteString(w, text)
		return err
	}
}

// quote also takes a semicolon for a separator, as spreadsheets do and encoding/csv does not.
func quote(cell string) string {
	if !strings.ContainsAny(cell, `,;"`) {
		return cell
	}
	return `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
}

func formatCell(field any) string {
	switch field := field.(type) {
	case *string:
		return quote(guard(*field))
	case *int64:
		return strconv.FormatInt(*field, 10)
	case *float64:
		number := strconv.FormatFloat(*field, 'f', -1, 64)
		if thousands.MatchString(number) { // a spreadsheet with decimal commas would take 259.839 for 259839
			number += "0"
		}
		return number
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
