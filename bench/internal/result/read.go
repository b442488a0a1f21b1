package result

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// A job of 512 ranks has 130,816 pairs, and a result in JSON has about 900 bytes.
	maxFileBytes = 128 << 20
	maxResults   = 150_000
)

var (
	errTooMany = fmt.Errorf("more than %d results", maxResults)
	errNotUTF8 = errors.New("is not UTF-8; save the file in that encoding")

	// A title may start with a bracket too: "[rack 7] latency".
	jsonStart = regexp.MustCompile(`^\s*(\{|\[\s*([{\]]|$))`)
)

// Read reads a CSV or JSON result file, also after a spreadsheet or an editor
// has changed its encoding, line ends, separators or layout, or added a title.
func Read(r io.Reader) ([]Result, error) {
	text, err := readText(r)
	if err != nil {
		return nil, err
	}
	results, err := readBelowTitle(text)
	if err == nil && len(results) == 0 {
		return nil, errors.New("it holds no results")
	}
	return results, err
}

// readBelowTitle starts at the first line that opens JSON or is a CSV header.
func readBelowTitle(text []byte) ([]Result, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, nil
	}
	start := 0
	for line := range bytes.Lines(text) {
		if jsonStart.Match(line) {
			return readJSON(text[start:])
		}
		if header, separator := parseHeader(line, text[start:]); header != nil {
			if err := checkTitle(text[:start], header, separator); err != nil {
				return nil, err
			}
			return readCSV(text, start, separator)
		}
		start += len(line)
	}
	return nil, errors.New(`it has neither JSON objects nor a CSV header with "format", "test" and "size" in cells of their own; ` +
		"write results with --csv or --json")
}

// readText returns text with plain line ends and no byte order marks. Bytes that
// are not UTF-8 stay, since they do no harm in a title or a column of notes.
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
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it is not text, or is UTF-16 without a byte order mark; save it as UTF-8")
	}
	text = bytes.ReplaceAll(text, []byte("\ufeff"), nil) // joined files have several
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(text, []byte("\r"), []byte("\n")), nil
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
