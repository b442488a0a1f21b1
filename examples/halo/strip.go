package main

import "math"

// strip is one rank's rows of the plate. A border surrounds them: the plate's
// fixed edge, or a copy of a neighbour's row, which is the halo.
type strip struct {
	cells, next [][]float64
	firstRow    int // of the plate
}

// newStrip returns a share of a cold plate whose left edge is hot, the more so
// further down.
func newStrip(size, rank, ranks int) *strip {
	s := &strip{firstRow: size * rank / ranks}
	rows := size*(rank+1)/ranks - s.firstRow
	for i := range rows + 2 {
		s.cells, s.next = append(s.cells, make([]float64, size+2)), append(s.next, make([]float64, size+2))
		s.cells[i][0] = float64(s.firstRow + i)
		s.next[i][0] = s.cells[i][0]
	}
	return s
}

// relax gives each cell the mean of its neighbours, and returns the largest change.
func (s *strip) relax() (change float64) {
	for i := 1; i < len(s.cells)-1; i++ {
		above, row, below := s.cells[i-1], s.cells[i], s.cells[i+1]
		for j := 1; j < len(row)-1; j++ {
			s.next[i][j] = float64((above[j] + below[j] + row[j-1] + row[j+1]) / 4)
			change = max(change, math.Abs(s.next[i][j]-row[j]))
		}
	}
	s.cells, s.next = s.next, s.cells
	return change
}

// checksum is a sum of integers, so that the order of adding does not matter.
func (s *strip) checksum() (sum uint64) {
	for i, row := range s.cells[1 : len(s.cells)-1] {
		for _, cell := range row[1 : len(row)-1] {
			sum += math.Float64bits(cell) * uint64(2*(s.firstRow+i)+1)
		}
	}
	return sum
}
