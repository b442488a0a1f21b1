package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
)

const maxPayload = 1 << 20

var errCorrupt = errors.New("corrupt data")

// corpus is the same in every worker. Each payload is a part of it.
var corpus = func() []byte {
	b := make([]byte, 2*maxPayload)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
}()

// randomPayload is as likely to have a few bytes as a few hundred thousand.
func randomPayload() (payload []byte, offset int) {
	offset = rand.IntN(maxPayload)
	return corpus[offset:][:rand.IntN(maxPayload>>rand.IntN(20))], offset
}

func pick[T any](choices ...T) T { return choices[rand.IntN(len(choices))] }

// tally counts what it verifies towards some kinds of progress.
type tally struct {
	counters *[kinds]atomic.Int64
	kinds    []kind
}

func (w *worker) tallyOf(k kind, m mode) tally {
	if m == secure {
		return tally{&w.done, []kind{k, secured}}
	}
	return tally{&w.done, []kind{k}}
}

func (t tally) verify(what string, got, want []byte, also ...kind) error {
	if !bytes.Equal(got, want) {
		return fmt.Errorf("%w: %s gave %d bytes that are not the %d expected", errCorrupt, what, len(got), len(want))
	}
	for _, k := range append(also, t.kinds...) {
		t.counters[k].Add(int64(len(got)))
	}
	return nil
}
