package result

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Printable makes a user's or a peer's text safe for a terminal or an image.
// It writes what cannot be shown as a Go escape, such as \t or \x1b.
func Printable(text string) string {
	var shown strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if isInvalid := r == utf8.RuneError && size == 1; isInvalid || !strconv.IsGraphic(r) {
			shown.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		} else {
			shown.WriteRune(r)
		}
		text = text[size:]
	}
	return shown.String()
}
