package list_test

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ringfab/ringfab/internal/list"
)

type record struct {
	order uint64
	keys  [2]int
	entry list.Entry[int, record]
	heap  list.HeapNode[record]
}

func orderOf(r *record) uint64 { return r.order }

func indexOn(slot int, asked *int) *list.Index[int, record] {
	return &list.Index[int, record]{
		Slot: slot, Entry: func(r *record) *list.Entry[int, record] { return &r.entry },
		Key: func(r *record) int { *asked++; return r.keys[slot] },
	}
}

func TestTableAgreesWithASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			table          list.Table[int, record]
			in, out        []*record
			added, indexed int
		)
		indexes := [...]*list.Index[int, record]{indexOn(0, &indexed), indexOn(1, &indexed)}
		key := rapid.IntRange(0, 3)
		take := func(from *[]*record) *record {
			if len(*from) == 0 {
				t.Skip()
			}
			i := rapid.IntRange(0, len(*from)-1).Draw(t, "which")
			r := (*from)[i]
			*from = slices.Delete(*from, i, i+1)
			return r
		}
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				added++
				r := &record{order: uint64(added), keys: [2]int{key.Draw(t, "key"), key.Draw(t, "key")}}
				table.Push(&r.entry, r)
				in = append(in, r)
			},
			"remove": func(*rapid.T) {
				r := take(&in)
				table.Remove(&r.entry)
				out = append(out, r)
			},
			"put back": func(*rapid.T) {
				r := take(&out)
				added++
				table.InsertInOrder(&r.entry, r, orderOf)
				in = append(in, r)
				slices.SortFunc(in, func(a, b *record) int { return cmp.Compare(a.order, b.order) })
			},
			"look up": func(t *rapid.T) {
				slot, key := rapid.IntRange(0, 1).Draw(t, "slot"), key.Draw(t, "key")
				group := table.Group(indexes[slot], key)
				want := slices.DeleteFunc(slices.Clone(in), func(r *record) bool { return r.keys[slot] != key })
				if got := slices.Collect(group.All); !slices.Equal(got, want) {
					t.Fatalf("key %d of index %d has %d records, want %d or another order", key, slot, len(got), len(want))
				}
			},
			"": func(t *rapid.T) {
				if !slices.Equal(slices.Collect(table.All), in) || table.Len() != len(in) {
					t.Fatal("the table has other records, or another order")
				}
				if indexed > len(indexes)*added {
					t.Fatalf("%d records were indexed %d times", added, indexed)
				}
			},
		})
	})
}

func TestHeapOrdersByKeyThenByArrival(t *testing.T) {
	var heap list.Heap[record]
	records := make([]record, 6)
	for i, key := range []uint64{5, 2, 5, 1, 2, 5} {
		records[i].order = uint64(i)
		heap.Push(&records[i].heap, &records[i], key)
	}
	heap.Remove(&records[2].heap)
	heap.Remove(&records[2].heap)
	var got []uint64
	for r, _ := heap.Min(); r != nil; r, _ = heap.Min() {
		got = append(got, r.order)
		heap.Remove(&r.heap)
	}
	if want := []uint64{3, 1, 4, 0, 5}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
