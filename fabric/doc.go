// Package fabric moves messages and memory between programs over TCP, on
// io_uring, in the wire protocol of libfabric's tcp provider.
//
// A [Domain] owns one ring. From it come a [Listener] and connected [Endpoint]s,
// or a connectionless [RDM]. Every transfer has two forms: a blocking call, for a
// goroutine per request, and a post, whose outcome is read from a [CQ].
//
// Any goroutine may call any method, and any []byte serves as a buffer. The
// library owns a buffer from an accepted post until its completion is read, or
// until a blocking call returns. A post that returns an error keeps nothing and
// never completes.
//
// Errors wrap the sentinels of package [op].
package fabric
