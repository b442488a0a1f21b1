package result

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// A job of 512 ranks has 130,816 pairs, and a result in JSON has about 900 bytes.
	maxFileBytes = 128 << 20
	maxResults   = 150_000
)

var errTooMany = fmt.Errorf("more than %d results", maxResults)

// Read reads a CSV or JSON result file, also after a spreadsheet or an editor
// has changed its encoding, line ends, separators or layout.
func Read(r io.Reader) ([]Result, error) {
	text, err := readText(r)
	if err != nil {
		return nil, err
	}
	read := readCSV
	if start := bytes.TrimSpace(text); bytes.HasPrefix(start, []byte("{")) || bytes.HasPrefix(start, []byte("[")) {
		read = readJSON
	}
	results, err := read(text)
	if err == nil && len(results) == 0 {
		return nil, errors.New("it holds no results")
	}
	return results, err
}

// readText returns UTF-8 with plain line ends and no byte order marks.
func readText(r io.Reader) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(raw) > maxFileBytes:
		return nil, fmt.Errorf("it is larger than %d MiB", maxFileBytes>>20)
	case bytes.HasPrefix(raw, []byte("PK\x03\x04")), bytes.HasPrefix(raw, []byte("\xd0\xcf\x11\xe0")):
		return nil, errors.New("it is a spreadsheet's own format; save it as CSV")
	}
	unmarked := unicode.UTF8
	if len(raw) > 1 && raw[1] == 0 {
		unmarked = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unmarked.NewDecoder()), raw)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it is not text in UTF-8 or UTF-16")
	}
	text = bytes.ReplaceAll(text, []byte("\ufeff"), nil) // joined files have several
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(text, []byte("\r"), []byte("\n")), nil
}

// readJSON takes a sequence of objects, or one array of them.
func readJSON(text []byte) ([]Result, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	isArray := bytes.TrimSpace(text)[0] == '['
	if isArray {
		if _, err := decoder.Token(); err != nil {
			return nil, err
		}
	}
	var results []Result
	for decoder.More() {
		r := Result{Size: -1}
		err := decoder.Decode(&r)
		if err = r.check(err); err != nil {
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

// check judges a decoded result. A later format explains any error of decoding.
func (r *Result) check(decoding error) error {
	switch {
	case r.Format > Format:
		return fmt.Errorf("format %d is newer than this ringbench, which reads format %d", r.Format, Format)
	case decoding != nil:
		return decoding
	case r.Format < 1:
		return errors.New(`no "format", so not a ringbench result`)
	case r.Test == "":
		return errors.New(`no "test"`)
	case r.Size < 0:
		return errors.New(`no "size", or a negative one`)
	case (r.ClientRank == nil) != (r.ServerRank == nil):
		return errors.New(`only one of "client_rank" and "server_rank"`)
	case r.ClientRank != nil && min(*r.ClientRank, *r.ServerRank) < 0:
		return errors.New("a negative rank")
	}
	return nil
}
