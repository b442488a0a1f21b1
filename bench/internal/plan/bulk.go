package plan

import (
	"fmt"
	"time"

	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/fabric"
)

// The terms of --beside. bench/compare/peers/ofi_beside.c has the same.
const (
	// BesideWindow is the number of reads or writes in flight on each connection.
	BesideWindow = 8
	// BesidePause precedes each timed operation. Without it the small operations
	// would be a load of their own, and the heavier the faster they are.
	BesidePause = 200 * time.Microsecond
)

// leastBulk is the size from which a transfer makes the library open its rails.
const leastBulk = 64 << 10

func (p Plan) checkBeside() error {
	switch {
	case p.Beside == 0:
		return nil
	case p.Test.Streams:
		return fmt.Errorf("--beside needs a latency test or rpc, not %q", p.Test.Name)
	case p.Engine == Net && !p.File:
		return fmt.Errorf("--engine %q has --beside only with a file", p.Engine)
	}
	return CheckRange("beside", p.Beside, 1, parse.MaxSize)
}

func (p Plan) checkRails() error {
	switch {
	case p.Rails == 0:
		return nil
	case p.Engine == Net:
		return fmt.Errorf("--engine %q has no --rails", p.Engine)
	case max(p.Size, p.Beside) < leastBulk:
		why := fmt.Sprintf("--rails needs a --size or --beside of %s or more, since nothing smaller is striped", parse.FormatSize(leastBulk))
		return &SizeError{parse.FormatSize(p.Size), why}
	}
	return CheckRange("rails", int64(p.Rails), 1, fabric.MaxRails)
}

// lanes bounds the further sockets that the plan asks of each connection.
func (p Plan) lanes() int {
	if p.Beside == 0 && p.Rails == 0 {
		return 0
	}
	return 1 + p.Rails
}
