package result

// Usual returns the link that a quarter of them beat, of some that are sorted best first.
// The median would not do: one bad host of four spoils half of all pairs.
func Usual[Link any](bestFirst []Link) Link { return bestFirst[(len(bestFirst)-1)/4] }

// WithinAHost reports whether a result has not crossed the network, and so is not comparable with those that have.
func (r *Result) WithinAHost() bool { return r.ClientAddress == r.ServerAddress }
