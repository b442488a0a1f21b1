package parse

import (
	"slices"
	"strings"
	"testing"
)

func TestSizes(t *testing.T) {
	for text, want := range map[string][]int64{
		"4096": {4096}, "4k": {4096}, "4K": {4096}, "4KiB": {4096}, "4 KiB": {4096}, "4kib": {4096},
		"1M": {1 << 20}, "4kB": {4000}, "4KB": {4000}, "1.5KiB": {1536}, "0": {0}, "010": {10}, ".5k": {512},
		"1.001kB": {1001}, "5g": {5 << 30}, "64, 4k": {64, 4096}, "0..4": {0, 1, 2, 4},
		"1k-5k": {1024, 2048, 4096, 5120}, "8:8,1": {8, 1},
	} {
		if got, err := Sizes(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("Sizes(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	if all, err := Sizes("ALL"); err != nil || len(all) != 24 || all[23] != 8<<20 {
		t.Errorf("Sizes(ALL) = %v, %v; want the powers of two up to 8 MiB", all, err)
	}
}

func TestBadSizesNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"": "not a size", "-1": `"-1" is not a size`, "4x": "unknown unit", "1.5": "whole number", "1e3": "not a size",
		"99999999999999999999999": "larger than 1 TiB", "4k..1k": "backwards", "1,,2": "not a size",
		"4,096": "thousands", "1..": "not a size", strings.Repeat("all,", 50) + "1": "more than 1024",
	} {
		if _, err := Sizes(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Sizes(%q): %v, want %q", text, err, want)
		}
	}
}

func TestFormatSizeReadsBack(t *testing.T) {
	for _, size := range []int64{0, 1, 1023, 1024, 1536, 4000, 3 << 19, 1<<20 + 1024, 5 << 30, MaxSize} {
		if got, err := Size(FormatSize(size)); err != nil || got != size {
			t.Errorf("%d is written %q and read as %d, %v", size, FormatSize(size), got, err)
		}
	}
}

func TestAddress(t *testing.T) {
	for text, want := range map[string]string{
		"node1": "node1:7", "node1:80": "node1:80", "127.0.0.1": "127.0.0.1:7", ":0": ":0", "::1": "[::1]:7",
		"[::1]": "[::1]:7", "[::1]:80": "[::1]:80", "fe80::1%eth0": "[fe80::1%eth0]:7",
		"": "", "a:b": "", "a:65536": "", "a:": "", "[::1": "", "a b": "", "tcp://a:1": "", "1:2:3": "",
	} {
		got, err := Address(text, 7)
		if got != want || (err != nil) != (want == "") {
			t.Errorf("Address(%q) = %q, %v; want %q", text, got, err, want)
		}
		if err != nil && !strings.Contains(err.Error(), `"`+text+`"`) {
			t.Errorf("the error for %q does not quote it: %v", text, err)
		}
	}
}

func TestRails(t *testing.T) {
	for text, want := range map[string]struct {
		count     int
		addresses string
	}{
		"1": {1, ""}, " 8 ": {8, ""},
		"192.0.2.1":                        {1, "192.0.2.1"},
		"192.0.2.2=192.0.2.1:7, [::1]":     {2, "192.0.2.2=192.0.2.1:7 ::1"},
		"[::2] = [::1]:7,fe80::1%eth0,::1": {3, "::2=[::1]:7 fe80::1%eth0 ::1"},
	} {
		if got, err := Rails(text); err != nil || len(got) != want.count || FormatRails(got) != want.addresses {
			t.Errorf("Rails(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestBadRailsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"0": "from 1 to 8", "-1": "from 1 to 8", "9": "from 1 to 8", strings.Repeat("::1,", 8) + "::1": "from 1 to 8",
		"": `"" is neither`, "eth0": `"eth0" is neither`, "2,2": `"2" is neither`, "::1,": `"" is neither`,
		"=::1": "neither", "::1=": "neither", "192.0.2.1:7=192.0.2.1": "neither", "192.0.2.1:65536": "neither",
		"::1=192.0.2.1": "mixes",
	} {
		if _, err := Rails(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Rails(%q): %v, want %q", text, err, want)
		}
	}
}
