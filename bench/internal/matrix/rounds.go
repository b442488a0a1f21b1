package matrix

import "iter"

// Pair is one direction between two ranks.
type Pair struct{ Client, Server int }

// Rounds yields every pair once. Those of one round are measured at the same time.
type Rounds func(ranks int) iter.Seq[[]Pair]

// InTurn gives each pair the network to itself.
func InTurn(ranks int) iter.Seq[[]Pair] {
	return func(yield func([]Pair) bool) {
		for client := range ranks {
			for server := range ranks {
				if client != server && !yield([]Pair{{client, server}}) {
					return
				}
			}
		}
	}
}

// InParallel is a round-robin tournament with return matches. No rank is in two pairs of a round.
func InParallel(ranks int) iter.Seq[[]Pair] {
	// All but the last rank stand in a circle, and face each other. The one that is left over meets
	// the last. With an odd number of ranks all are in the circle, and that one rests.
	circle := ranks - 1 + ranks%2
	return func(yield func([]Pair) bool) {
		for leftOver := range circle {
			var there, back []Pair
			meet := func(a, b int) { there, back = append(there, Pair{a, b}), append(back, Pair{b, a}) }
			if circle < ranks {
				meet(leftOver, circle)
			}
			for step := 1; step <= circle/2; step++ {
				meet((leftOver+step)%circle, (leftOver+circle-step)%circle)
			}
			if !yield(there) || !yield(back) {
				return
			}
		}
	}
}
