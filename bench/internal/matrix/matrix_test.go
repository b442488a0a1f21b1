package matrix

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/ringfab/ringfab/bench/internal/result"
)

func TestRoundsHaveEveryPairOnce(t *testing.T) {
	for ranks := 2; ranks <= 9; ranks++ {
		for _, rounds := range []struct {
			Rounds
			count int
		}{{InTurn, ranks * (ranks - 1)}, {InParallel, 2 * (ranks - 1 + ranks%2)}} {
			seen, count := map[Pair]bool{}, 0
			for round := range rounds.Rounds(ranks) {
				count++
				busy := make([]bool, ranks)
				for _, pair := range round {
					if seen[pair] || pair.Client == pair.Server || busy[pair.Client] || busy[pair.Server] {
						t.Fatalf("%d ranks: %v in the round %v", ranks, pair, round)
					}
					seen[pair], busy[pair.Client], busy[pair.Server] = true, true, true
				}
			}
			if len(seen) != ranks*(ranks-1) || count != rounds.count {
				t.Errorf("%d ranks: %d pairs in %d rounds, want %d rounds", ranks, len(seen), count, rounds.count)
			}
		}
	}
}

// measured returns results for ranks on the given hosts, with the figures that fill gives them.
func measured(hosts string, fill func(Pair, *result.Result)) (results []*result.Result) {
	for round := range InTurn(len(hosts)) {
		client, server := round[0].Client, round[0].Server
		r := &result.Result{
			Size: 1000, ClientRank: new(int64(client)), ServerRank: new(int64(server)),
			ClientHost: hosts[client : client+1], ServerHost: hosts[server : server+1],
			ClientAddress: fmt.Sprint("192.0.2.", hosts[client]), ServerAddress: fmt.Sprint("192.0.2.", hosts[server]),
		}
		fill(round[0], r)
		results = append(results, r)
	}
	return results
}

func TestSlowLinks(t *testing.T) {
	for _, tc := range []struct {
		name, hosts string
		slowness    map[Pair]float64 // 1 by default
		want        []Pair
	}{
		{"all alike", "abc", map[Pair]float64{{0, 1}: 1.4}, nil},
		{"one direction of two", "ab", map[Pair]float64{{1, 0}: 2}, []Pair{{1, 0}}},
		{"one that is fast", "abc", map[Pair]float64{{0, 1}: 0.1}, nil},
		{"a bad host of three", "abc", map[Pair]float64{{0, 2}: 2, {2, 0}: 3, {1, 2}: 4, {2, 1}: 5}, []Pair{{2, 1}, {1, 2}, {2, 0}, {0, 2}}},
		{"two ranks to a host", "aabb", map[Pair]float64{{0, 1}: 0.1, {1, 0}: 0.1, {2, 3}: 0.1, {3, 2}: 0.5}, []Pair{{3, 2}}},
	} {
		for figure, fill := range map[string]func(*result.Result, float64){
			"rate":    func(r *result.Result, slowness float64) { r.MsgsPerS = new(1000 / slowness) },
			"latency": func(r *result.Result, slowness float64) { r.P50US = new(10 * slowness) },
		} {
			var got []Pair
			for _, link := range SlowLinks(measured(tc.hosts, func(p Pair, r *result.Result) { fill(r, cmp.Or(tc.slowness[p], 1)) }), 1.5) {
				got = append(got, Pair{int(*link.Result.ClientRank), int(*link.Result.ServerRank)})
			}
			if !slices.Equal(got, tc.want) {
				t.Errorf("%s, by %s: got %v, want %v", tc.name, figure, got, tc.want)
			}
		}
	}
}

func TestSlowLinksKeepSizesApartAndSkipPartialResults(t *testing.T) {
	small := measured("ab", func(p Pair, r *result.Result) { r.MsgsPerS = new(1e6 / float64(1+9*p.Client)) })
	large := measured("ab", func(p Pair, r *result.Result) {
		r.Size, r.MsgsPerS, r.Partial = 1<<20, new(float64(1+9*p.Client)), p.Client == 0
	})
	const want = "[rank 1 (b, 192.0.2.98) to rank 0 (a, 192.0.2.97), 1000 B: 100 MB/s, against 1.00 GB/s]"
	if got := fmt.Sprint(SlowLinks(append(small, large...), 2)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestALinkThatIsSlowAtTwoSizesCountsOnce(t *testing.T) {
	var results []*result.Result
	for size := range int64(2) {
		results = append(results, measured("ab", func(p Pair, r *result.Result) { r.Size, r.P50US = size, new(float64(1+9*p.Client)) })...)
	}
	if slow := SlowLinks(results, 2); len(slow) != 2 || CountPairs(slow) != 1 {
		t.Errorf("%d links in %v", CountPairs(slow), slow)
	}
}
