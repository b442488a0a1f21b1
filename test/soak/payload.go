package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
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

func (w *worker) verify(what string, got, want []byte) error {
	if !bytes.Equal(got, want) {
		return fmt.Errorf("%w: %s gave %d bytes that are not the %d expected", errCorrupt, what, len(got), len(want))
	}
	w.verified.Add(int64(len(got)))
	return nil
}
