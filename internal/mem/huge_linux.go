package mem

import "golang.org/x/sys/unix"

// HugePage is the size of a transparent huge page on the common systems.
const HugePage = 2 << 20

// MapHuge returns HugePage bytes that are one huge page if the system allows it,
// and the mapping to give to Unmap.
func MapHuge() (page, mapping []byte, err error) {
	if mapping, err = Map(2 * HugePage); err != nil {
		return nil, nil, err
	}
	page = mapping[-Address(mapping)%HugePage:][:HugePage:HugePage]
	_ = unix.Madvise(page, unix.MADV_HUGEPAGE) // small pages work too
	return page, mapping, nil
}
