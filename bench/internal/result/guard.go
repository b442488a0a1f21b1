package result

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// CSV has no types, and a spreadsheet guesses them whether or not a cell is quoted. Text that it
// would run or convert gets the apostrophe by which spreadsheets mark text, and after that, Go's escapes.
const textMark = "'"

var (
	// A spreadsheet that parts cells at semicolons finds a formula behind one, even within quotes.
	formula      = regexp.MustCompile(`(^|;)[ "]*[=+\-@＝＋－＠]`)
	innerFormula = regexp.MustCompile(`;([ "]*[=+\-@＝＋－＠])`)
	// The only letters in a number, a time or a date are these.
	numberOrDate = regexp.MustCompile(`^(\PL|[et]|[ap]m|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|` +
		`sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?)+$`)
	constant  = regexp.MustCompile(`^(true|false|#.*)$`)
	ipAddress = regexp.MustCompile(`\d(\.\d+){3}|::`)
	// But where a point groups thousands, 192.168.100.200 is a number.
	thousands = regexp.MustCompile(`^\d+(\.\d{3})+$`)
)

func needsGuard(text string) bool {
	return text != Printable(text) || text != strings.TrimSpace(text) || strings.HasPrefix(text, textMark) ||
		formula.MatchString(text) || looksLikeValue(strings.ToLower(text))
}

func looksLikeValue(text string) bool {
	if ipAddress.MatchString(text) {
		return thousands.MatchString(text)
	}
	return constant.MatchString(text) || strings.ContainsAny(text, "0123456789") && numberOrDate.MatchString(text)
}

// guard returns a cell that a spreadsheet keeps as text. It has no control characters.
func guard(text string) string {
	if !needsGuard(text) {
		return text
	}
	escaped := innerFormula.ReplaceAllString(Printable(strings.ReplaceAll(text, `\`, `\\`)), `\x3b$1`)
	body := strings.TrimRightFunc(escaped, unicode.IsSpace) // the reader trims cells
	return textMark + body + strings.ReplaceAll(strings.Trim(strconv.QuoteToASCII(escaped[len(body):]), `"`), " ", `\x20`)
}

// unguard undoes guard. It leaves a stray backslash alone, since people edit these files.
func unguard(cell string) string {
	escaped, isGuarded := strings.CutPrefix(cell, textMark)
	if !isGuarded {
		return cell
	}
	text, err := strconv.Unquote(`"` + strings.ReplaceAll(escaped, `"`, `\"`) + `"`)
	if err != nil {
		return escaped
	}
	return text
}
