// Package interop tests ringfab against real libfabric.
//
// Its tests steer testdata/peer.c, a program that makes one libfabric call per
// line of input. They need root, a C compiler, libfabric 1.17 with its headers,
// and in RINGFAB_LIBFABRIC2 a conda prefix that holds libfabric 2.6.
package interop
