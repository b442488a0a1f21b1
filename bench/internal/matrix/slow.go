package matrix

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/result"
)

// SlowLink is a result that is much worse than the Usual one.
type SlowLink struct{ Result, Usual *result.Result }

// Factor says how many times as long an operation takes as usual.
func (l SlowLink) Factor() float64 { return secondsPerOp(l.Result) / secondsPerOp(l.Usual) }

func (l SlowLink) String() string {
	r := l.Result
	return fmt.Sprintf("%s to %s, %s: %s, against %s",
		describeRank(int(*r.ClientRank), r.ClientHost, r.ClientAddress), describeRank(int(*r.ServerRank), r.ServerHost, r.ServerAddress),
		parse.FormatSize(r.Size), describeFigure(r), describeFigure(l.Usual))
}

// SlowLinks returns the results that are worse than usual by more than factor, the worst first.
func SlowLinks(results []*result.Result, factor float64) (slow []SlowLink) {
	type kind struct {
		size        int64
		withinAHost bool
	}
	kinds := map[kind][]*result.Result{}
	for _, r := range results {
		if !r.Partial {
			k := kind{r.Size, r.WithinAHost()}
			kinds[k] = append(kinds[k], r)
		}
	}
	for _, alike := range kinds {
		slices.SortFunc(alike, func(a, b *result.Result) int { return cmp.Compare(secondsPerOp(a), secondsPerOp(b)) })
		for _, r := range alike {
			if link := (SlowLink{r, result.Usual(alike)}); link.Factor() > factor {
				slow = append(slow, link)
			}
		}
	}
	slices.SortFunc(slow, func(a, b SlowLink) int { return cmp.Compare(b.Factor(), a.Factor()) })
	return slow
}

// CountPairs returns how many links those are about, since each may be slow at several sizes.
func CountPairs(slow []SlowLink) int {
	pairs := map[Pair]bool{}
	for _, link := range slow {
		pairs[Pair{int(*link.Result.ClientRank), int(*link.Result.ServerRank)}] = true
	}
	return len(pairs)
}

// secondsPerOp goes by the rate of a test that has one, and otherwise by the median latency.
func secondsPerOp(r *result.Result) float64 {
	switch {
	case r.MsgsPerS != nil:
		return 1 / *r.MsgsPerS
	case r.P50US != nil:
		return *r.P50US / 1e6
	}
	return 0
}

func describeFigure(r *result.Result) string {
	switch {
	case r.MsgsPerS == nil:
		return result.Round(secondsPerOp(r)*1e6) + " µs"
	case r.Size == 0 || r.P50US != nil:
		return result.Rate(*r.MsgsPerS)
	}
	return result.Bandwidth(*r.MsgsPerS * float64(r.Size))
}

func describeRank(rank int, host, address string) string {
	return fmt.Sprintf("rank %d (%s, %s)", rank, host, address)
}
