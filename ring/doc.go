// Package ring is a small io_uring binding: the operations that ringfab uses,
// under the kernel's names, so that the io_uring manual pages apply. It is
// empty on systems other than Linux.
//
// An SQE holds plain addresses, which the garbage collector does not see. Keep
// whatever an SQE points to on the heap, and referenced, until its last CQE.
package ring
