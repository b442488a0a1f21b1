package result

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

// setField parses a value of either kind of file. Its error reads on from the value.
func setField(field any, text string) (err error) {
	switch field := field.(type) {
	case *string:
		*field = text
	case *bool:
		*field, err = parseTruth(text)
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
	switch number, err := parseNumber(text); {
	case err != nil:
		return 0, err
	case number != math.Trunc(number):
		return 0, errors.New("is not a whole number; save it without decimals or thousands separators")
	case math.Abs(number) > 1<<62:
		return 0, errors.New("is too large")
	default:
		return int64(number), nil
	}
}

func parseTruth(text string) (bool, error) {
	if truth, err := strconv.ParseBool(text); err == nil {
		return truth, nil
	}
	if number, err := parseNumber(text); err == nil && (number == 0 || number == 1) {
		return number == 1, nil
	}
	return false, errors.New("is not 0, 1, true or false")
}
