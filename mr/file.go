package mr

import "os"

// FileRange is Len bytes of a regular file or a block device, from Offset. The
// file's own position is neither used nor changed.
type FileRange struct {
	_ [0]func()

	File        *os.File
	Offset, Len int64
}
