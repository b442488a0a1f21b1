package main

import (
	"fmt"
	"strings"
)

// kind is a sort of work of which each survivor must keep doing some.
type kind int

// These count verified bytes, unless they say otherwise. One transfer can be of several kinds.
const (
	connected kind = iota
	connectionless
	laned // bytes that the kernel has moved on the sockets of bulk lanes
	secured
	filed
	called
	lent
	expired  // calls that a deadline has ended after they were sent
	canceled // the same for a cancel
	kinds
)

var kindNames = [kinds]string{"connected", "connectionless", "lanes", "TLS", "files", "calls", "loans", "deadlines", "cancels"}

// progress is how much a worker has done of each kind.
type progress [kinds]int64

func (p progress) String() string {
	var parts []string
	for k, done := range p {
		if kind(k) < expired {
			parts = append(parts, fmt.Sprintf("%s %d MiB", kindNames[k], done/mebibyte))
		} else {
			parts = append(parts, fmt.Sprint(kindNames[k], " ", done))
		}
	}
	return strings.Join(parts, ", ")
}

// checkProgress looks only at the last third, so that work which has stopped shows too.
func checkProgress(samples []sample) error {
	if len(samples) < leastSamples {
		return fmt.Errorf("only %d reports", len(samples))
	}
	from, to := samples[len(samples)-1-len(samples)/3], samples[len(samples)-1]
	var stalled []string
	for k, name := range kindNames {
		if to.Done[k] == from.Done[k] {
			stalled = append(stalled, name)
		}
	}
	switch {
	case len(stalled) > 0:
		return fmt.Errorf("on %s, no progress with %s", to.Engine, strings.Join(stalled, ", "))
	case to.PeersLost == 0:
		return fmt.Errorf("on %s, no peer was lost", to.Engine)
	}
	return nil
}
