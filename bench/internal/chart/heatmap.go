package chart

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const maxRanks = 512

// heatMap is one measurement of the links between the ranks of one job.
type heatMap struct {
	subject
	messageSize int64
	label       string
	ranks       int64
	ends        map[int64]end // by rank
	cells       map[pair]*cell
}

// pair is a client's rank and a server's.
type pair struct{ client, server int64 }

type cell struct {
	pair
	withinAHost bool
	repeats     []float64
}

func (c *cell) value() float64 { return median(c.repeats) }

// appendHeatMaps takes entries of one test and size. They need several maps if their
// settings differ, or if the same ranks stand for different links.
func appendHeatMaps(drawings []drawing, entries []entry, metric string) ([]drawing, error) {
	about := subjectOf(entries, metric)
	var maps []*heatMap
	for i, label := range labels(entries, entry.settings) {
		link, value := entries[i].link(), entries[i].Metric(about.metric)
		if value == nil {
			continue
		}
		if rank := max(link[0].rank, link[1].rank); rank >= maxRanks {
			return nil, fmt.Errorf("%q has rank %d, and a heat map takes %d ranks", about.test, rank, maxRanks)
		} else if err := about.check(*value); err != nil {
			return nil, err
		}
		at := slices.IndexFunc(maps, func(h *heatMap) bool { return h.label == label && h.takes(link) })
		if at < 0 {
			h := &heatMap{subject: about, messageSize: entries[i].Size, label: label, ends: map[int64]end{}, cells: map[pair]*cell{}}
			if at, maps, drawings = len(maps), append(maps, h), append(drawings, h); len(drawings) > maxPanels {
				return nil, errTooManyPanels
			}
		}
		maps[at].add(entries[i], *value)
	}
	return drawings, nil
}

func (l link) pair() pair { return pair{l[0].rank, l[1].rank} }

// takes reports whether the link agrees with what the map knows of its ranks.
func (h *heatMap) takes(l link) bool {
	return !slices.ContainsFunc(l[:], func(e end) bool {
		known, isKnown := h.ends[e.rank]
		return isKnown && known != e
	})
}

func (h *heatMap) add(e entry, value float64) {
	l := e.link()
	for _, end := range l {
		h.ends[end.rank], h.ranks = end, max(h.ranks, end.rank+1)
	}
	c := cmp.Or(h.cells[l.pair()], &cell{pair: l.pair(), withinAHost: e.WithinAHost()})
	c.repeats, h.cells[c.pair] = append(c.repeats, value), c
}

// missing counts the results that the job lacks.
func (h *heatMap) missing() int {
	pairs := int(h.ranks * (h.ranks - 1))
	for p := range h.cells {
		if p.client != p.server {
			pairs--
		}
	}
	return pairs
}

func (h *heatMap) worstFirst() (cells []*cell) {
	for _, c := range h.cells {
		cells = append(cells, c)
	}
	slices.SortFunc(cells, func(a, b *cell) int {
		order := cmp.Compare(b.value(), a.value())
		if h.isRate() {
			order = -order
		}
		return cmp.Or(order, cmp.Compare(a.client, b.client), cmp.Compare(a.server, b.server))
	})
	return cells
}

// isRate reports whether more of the metric is better. All others are times and costs.
func (s subject) isRate() bool { return strings.HasSuffix(s.metric, "_per_s") }
