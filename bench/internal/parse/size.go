// Package parse reads sizes, addresses and rails as people type them.
package parse

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

const (
	// MaxSize is the largest size that can be typed.
	MaxSize = 1 << 40
	// maxSweep bounds a list of sizes, each of which is a whole run.
	maxSweep = 1024
	// largestOfAll ends the sweep that "all" stands for.
	largestOfAll = 8 << 20
)

var (
	sizeSyntax = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)\s*([a-z]*)$`)
	// A bare prefix is binary, as in perftest and fio.
	unitBytes = map[string]int64{
		"": 1, "b": 1,
		"k": 1 << 10, "ki": 1 << 10, "kib": 1 << 10, "kb": 1e3,
		"m": 1 << 20, "mi": 1 << 20, "mib": 1 << 20, "mb": 1e6,
		"g": 1 << 30, "gi": 1 << 30, "gib": 1 << 30, "gb": 1e9,
		"t": 1 << 40, "ti": 1 << 40, "tib": 1 << 40, "tb": 1e12,
	}
	rangeSeparator = regexp.MustCompile(`\.\.|-|:`)
	// A list item such as "096" comes from a thousands separator.
	digitGroup = regexp.MustCompile(`^0\d\d\b`)
)

// Size reads a number of bytes, such as 4096, 4k, 4 KiB, 1.5KiB or 4kB.
func Size(text string) (int64, error) {
	match := sizeSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return 0, fmt.Errorf("%q is not a size such as 4096, 4k or 1.5MiB", text)
	}
	unit, known := unitBytes[match[2]]
	if !known {
		return 0, fmt.Errorf("%q has an unknown unit; use B, K, M, G, KiB, MiB, GiB, kB, MB or GB", text)
	}
	bytes, ok := new(big.Rat).SetString(match[1])
	if !ok {
		return 0, fmt.Errorf("%q is not a number", text)
	}
	bytes.Mul(bytes, big.NewRat(unit, 1))
	switch {
	case bytes.Cmp(big.NewRat(MaxSize, 1)) > 0:
		return 0, fmt.Errorf("%q is larger than %s", text, FormatSize(MaxSize))
	case !bytes.IsInt():
		return 0, fmt.Errorf("%q is not a whole number of bytes", text)
	}
	return bytes.Num().Int64(), nil
}

// Sizes reads a comma-separated list of sizes, of ranges such as 64..1M, which
// double from one end to the other, and of "all".
func Sizes(text string) ([]int64, error) {
	var sizes []int64
	for i, item := range strings.Split(text, ",") {
		item = strings.TrimSpace(item)
		if i > 0 && digitGroup.MatchString(item) {
			return nil, fmt.Errorf("%q: a comma separates sizes, not thousands", text)
		}
		more, err := sizeRange(item)
		if err != nil {
			return nil, err
		}
		if sizes = append(sizes, more...); len(sizes) > maxSweep {
			return nil, fmt.Errorf("%q has more than %d sizes", text, maxSweep)
		}
	}
	return sizes, nil
}

func sizeRange(text string) ([]int64, error) {
	if strings.EqualFold(text, "all") {
		return doubling(1, largestOfAll), nil
	}
	ends := rangeSeparator.Split(text, 2)
	if len(ends) == 1 || ends[0] == "" || ends[1] == "" {
		size, err := Size(text)
		return []int64{size}, err
	}
	first, err := Size(ends[0])
	if err != nil {
		return nil, err
	}
	last, err := Size(ends[1])
	if err != nil {
		return nil, err
	}
	if first > last {
		return nil, fmt.Errorf("the range %q runs backwards", text)
	}
	return doubling(first, last), nil
}

func doubling(first, last int64) []int64 {
	var sizes []int64
	for size := first; size < last; size = max(1, 2*size) {
		sizes = append(sizes, size)
	}
	return append(sizes, last)
}

// FormatSize writes a size exactly, in a form that [Size] reads.
func FormatSize(bytes int64) string {
	for i, name := range []string{"TiB", "GiB", "MiB", "KiB"} {
		if unit := int64(1) << (40 - 10*i); bytes >= unit && bytes%(unit/2) == 0 {
			return strconv.FormatFloat(float64(bytes)/float64(unit), 'f', -1, 64) + " " + name
		}
	}
	return strconv.FormatInt(bytes, 10) + " B"
}
