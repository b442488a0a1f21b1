package result

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"
)

// readJSON takes a sequence of objects, or one array of them.
func readJSON(text []byte) ([]Result, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	isArray := bytes.TrimSpace(text)[0] == '['
	if isArray {
		if _, err := decoder.Token(); err != nil {
			return nil, err
		}
	}
	var results []Result
	for decoder.More() {
		r, err := nextObject(decoder, text)
		if err != nil {
			return nil, fmt.Errorf("JSON object %d: %w", len(results)+1, err)
		}
		if results = append(results, r); len(results) > maxResults {
			return nil, errTooMany
		}
	}
	rest := bytes.TrimSpace(text[decoder.InputOffset():])
	if (isArray && string(rest) != "]") || (!isArray && len(rest) > 0) {
		return nil, fmt.Errorf("unbalanced brackets after JSON object %d", len(results))
	}
	return results, nil
}

// nextObject sets the fields itself, since encoding/json refuses 1.0 for a whole number and names Go's types in its errors.
func nextObject(decoder *json.Decoder, text []byte) (Result, error) {
	start := decoder.InputOffset()
	var value any
	err := decoder.Decode(&value)
	object, isObject := value.(map[string]any)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return Result{}, errors.New("the file ends before it is complete")
	case err != nil:
		return Result{}, err
	case !isObject:
		return Result{}, errors.New("it is not an object in braces")
	case !utf8.Valid(text[start:decoder.InputOffset()]):
		return Result{}, fmt.Errorf("its text %w", errNotUTF8)
	}
	r := Result{Size: -1}
	var first error
	for _, column := range r.columns() {
		switch value := object[column.name].(type) {
		case nil:
		case []any, map[string]any:
			first = cmp.Or(first, fmt.Errorf("%s is a list or an object, not a single value", column.name))
		default:
			if err := setField(column.field, fmt.Sprint(value)); err != nil {
				first = cmp.Or(first, fmt.Errorf("%s %.60q %w", column.name, fmt.Sprint(value), err))
			}
		}
	}
	return r, r.check(first)
}
