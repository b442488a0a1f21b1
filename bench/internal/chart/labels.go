package chart

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/result"
)

// The first words of a label, the engine and the user's own, are shown even if they do not vary.
const alwaysShown = 2

// A long line keeps this many characters at its two ends.
const lineHead, lineTail = 18, 26

func either[T any](set bool, yes, no T) T {
	if set {
		return yes
	}
	return no
}

// settings describes what, besides the size and the link, can set two results apart. An
// empty word means that the setting does not apply.
func (e entry) settings() []string {
	wait := e.Wait
	if e.Engine == "net" {
		wait = "" // it has no choice
	}
	return []string{
		e.Engine, either(e.Label != "", strconv.QuoteToGraphic(e.Label), ""),
		either(e.ServerEngine != "" && e.ServerEngine != e.Engine, "server on "+e.ServerEngine, "on both sides"),
		either(e.TLS, "TLS", "no TLS"), e.Endpoint, e.Level, wait, "domains " + strconv.FormatInt(max(1, e.Domains), 10),
		"conns " + strconv.FormatInt(e.Conns, 10), "idle " + strconv.FormatInt(e.Idle, 10),
		either(e.Both, "both ways", "one way"), either(e.Pin, "pinned", "not pinned"), either(e.Verify, "verified", "not verified"),
		either(e.Beside > 0, "beside "+parse.FormatSize(e.Beside), "no bulk"), either(e.Rails > 0, e.DescribeRails(), "no rails"),
		either(e.FileSize > 0, e.DescribeFile(), "memory"), either(e.Blocking, "blocking calls", "posts"),
	}
}

// end is one end of a link.
type end struct {
	host, address string
	rank          int64
}

const noRank = -1

// link is the client's end and the server's.
type link [2]end

func (e entry) link() link {
	l := link{{e.ClientHost, e.ClientAddress, noRank}, {e.ServerHost, e.ServerAddress, noRank}}
	if e.hasRanks() {
		l[0].rank, l[1].rank = *e.ClientRank, *e.ServerRank
	}
	return l
}

func (e entry) hasRanks() bool { return e.ClientRank != nil && e.ServerRank != nil }

// settingsAndLink adds the two ends to an entry's settings. It gives an address only for a host that has
// several, and a domain only where two hosts would have one name without.
func settingsAndLink(entries []entry) func(entry) []string {
	firstAddress, hasSeveral := map[string]string{}, map[string]bool{}
	firstHost, isShared := map[string]string{}, map[string]bool{}
	for _, e := range entries {
		for _, end := range e.link() {
			short := withoutDomain(end.host)
			firstHost[short] = cmp.Or(firstHost[short], end.host)
			isShared[short] = isShared[short] || firstHost[short] != end.host
			if first, seen := firstAddress[end.host]; !seen {
				firstAddress[end.host] = end.address
			} else if first != end.address {
				hasSeveral[end.host] = true
			}
		}
	}
	name := func(end end) string {
		short := withoutDomain(end.host)
		name := cmp.Or(either(isShared[short], end.host, short), "unknown")
		if end.rank != noRank {
			name = fmt.Sprintf("%d on %s", end.rank, name)
		}
		if hasSeveral[end.host] && end.address != "" {
			name += " (" + end.address + ")"
		}
		return name
	}
	return func(e entry) []string {
		return append(e.settings(), "from "+name(e.link()[0]), "to "+name(e.link()[1]))
	}
}

func withoutDomain(host string) string {
	if _, err := netip.ParseAddr(host); err != nil {
		host, _, _ = strings.Cut(host, ".")
	}
	return host
}

// labels names each entry by its engine and by the words that vary. The
// window and the file count only where they part results of one size, since
// the default window changes along a sweep, and a sweep may span files.
func labels(entries []entry, describe func(entry) []string) []string {
	settings := make([][]string, len(entries))
	for i, e := range entries {
		settings[i] = describe(e)
	}
	names := make([]string, len(entries))
	for column := range settings[0] {
		values := map[string]bool{}
		for _, words := range settings {
			values[words[column]] = true
		}
		delete(values, "")
		for i, words := range settings {
			if (column < alwaysShown || len(values) > 1) && words[column] != "" {
				names[i] += ", " + words[column]
			}
		}
	}
	extendIfAmbiguous(names, entries, func(e entry) string { return "window " + strconv.FormatInt(e.Window, 10) })
	extendIfAmbiguous(names, entries, func(e entry) string { return e.file })
	for i := range names {
		names[i] = strings.TrimPrefix(names[i], ", ")
	}
	return names
}

func extendIfAmbiguous(names []string, entries []entry, word func(entry) string) {
	type place struct {
		name string
		size int64
		link link
	}
	seen, ambiguous := map[place]string{}, false
	for i, e := range entries {
		at := place{names[i], e.Size, e.link()}
		if earlier, ok := seen[at]; ok && earlier != word(e) {
			ambiguous = true
		}
		seen[at] = word(e)
	}
	for i := 0; ambiguous && i < len(names); i++ {
		names[i] += ", " + word(entries[i])
	}
}

// shorten is for a line that could crowd its panel out.
func shorten(line string) string { return elide(line, lineHead, lineTail) }

// caption returns a series' label as it is shown. All are numbered if shortening has made two alike.
func (p *panel) caption(index int) string {
	shown := map[string]bool{}
	for _, s := range p.series {
		shown[wrap(s.label, len(p.series))] = true
	}
	return either(len(shown) < len(p.series), strconv.Itoa(index+1)+": ", "") + wrap(p.series[index].label, len(p.series))
}

// wrap breaks a label after its commas, into as many lines as each of that many series has room for.
func wrap(label string, series int) string {
	const mostLines = 3
	room := min(maxSeries/series, mostLines)
	lines := []string{""}
	for word := range strings.SplitAfterSeq(label, ", ") {
		if last := lines[len(lines)-1]; last != "" && len(last)+len(word) > lineHead+lineTail && len(lines) < room {
			lines = append(lines, "")
		}
		lines[len(lines)-1] += word
	}
	for i, line := range lines {
		lines[i] = shorten(strings.TrimSpace(line))
	}
	return strings.Join(lines, "\n")
}

// elide readies text from a file for an image, and keeps only the ends of a long one.
func elide(label string, head, tail int) string {
	runes := []rune(result.Printable(label))
	if len(runes) <= head+tail+1 {
		return string(runes)
	}
	return string(runes[:head]) + "…" + string(runes[len(runes)-tail:])
}
