package result

import (
	"fmt"
	"io"
)

// NewPairTable is [NewTable] for results between the ranks of a job.
func NewPairTable(w io.Writer) Writer { return newTable(w, (*Result).jobOrigin, (*Result).pairCells) }

func (r *Result) jobOrigin() string {
	line := "Between the ranks of a job at " + r.Time
	if r.Label != "" {
		line += ", label " + r.Label
	}
	return Printable(line) + "\n"
}

func (r *Result) pairCells() []cell {
	return append([]cell{{"client", 7, fmt.Sprint(*r.ClientRank)}, {"server", 7, fmt.Sprint(*r.ServerRank)}}, r.cells()...)
}
