package plan

import (
	"fmt"
	"strings"
	"time"
)

// Verb is the operation that a test measures.
type Verb uint8

// The verbs.
const (
	Send Verb = iota
	Tag
	Write
	Read
	Atomic
	Call
)

// Test is one kind of measurement.
type Test struct {
	Name    string
	Summary string
	Verb    Verb
	// Streams is set if the test keeps a window of operations in flight and
	// times the whole run, instead of each operation.
	Streams     bool
	DefaultSize int64
}

// UsesRPC reports whether the test's calls are made by package rpc.
func (t Test) UsesRPC() bool { return t.Name == "call" }

// The terms of the tests rpc and call.
const (
	RequestSize = 64
	// CallTimeout is each call's deadline. It is there for what it costs: a stalled run fails sooner.
	CallTimeout = time.Hour
	// HandlersPerCaller bounds the server's goroutines. One may outlast its reply by a little.
	HandlersPerCaller = 4
)

// Tests lists every test.
func Tests() []Test {
	return []Test{
		{"send-lat", "ping-pong of messages; half the round trip", Send, false, 64},
		{"send-bw", "stream of messages", Send, true, 64 << 10},
		{"tag-lat", "ping-pong of tagged messages; half the round trip", Tag, false, 64},
		{"tag-bw", "stream of tagged messages", Tag, true, 64 << 10},
		{"write-lat", "ping-pong of RMA writes with CQ data; half the round trip", Write, false, 64},
		{"write-bw", "stream of RMA writes", Write, true, 64 << 10},
		{"read-lat", "one RMA read at a time; the whole round trip", Read, false, 64},
		{"read-bw", "stream of RMA reads", Read, true, 64 << 10},
		{"atomic-lat", "one fetch-and-add at a time; the whole round trip", Atomic, false, 8},
		{"rpc", "a goroutine per 64 B request, with a reply of --size", Call, false, 4 << 10},
		{"call", "the same through package rpc", Call, false, 4 << 10},
	}
}

// Find returns the test of that name.
func Find(name string) (Test, error) {
	var names []string
	for _, test := range Tests() {
		if test.Name == name {
			return test, nil
		}
		names = append(names, test.Name)
	}
	return Test{}, fmt.Errorf("unknown test %q; the tests are %s", name, strings.Join(names, ", "))
}

// MarshalText returns the test's name.
func (t Test) MarshalText() ([]byte, error) { return []byte(t.Name), nil }

// UnmarshalText looks a test up by name.
func (t *Test) UnmarshalText(name []byte) (err error) {
	*t, err = Find(string(name))
	return err
}

// PingPongs reports whether the server answers each operation with one like it.
func (t Test) PingPongs() bool {
	return !t.Streams && (t.Verb == Send || t.Verb == Tag || t.Verb == Write)
}

// HasLevel reports whether the completion level bears on the test.
func (t Test) HasLevel() bool { return t.Verb != Read && t.Verb != Atomic }
