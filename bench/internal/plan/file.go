package plan

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ringfab/ringfab/bench/internal/parse"
)

// sector is the finest alignment that a disk asks of O_DIRECT.
const sector = 512

// OnFile reports whether the measured operations go to the server's file.
// With --beside the bulk does instead.
func (p Plan) OnFile() bool { return p.File && p.Beside == 0 }

// WritesFile reports whether the run destroys the file's contents.
func (p Plan) WritesFile() bool {
	return p.OnFile() && p.Test.Verb == Write || p.File && p.Level == Durable
}

// AccessSize is the size of each read or write of the file.
func (p Plan) AccessSize() int64 { return cmp.Or(p.Beside, p.Size) }

// PingPongs reports whether the server answers each operation with one like it.
// It takes no part in a write to its file.
func (p Plan) PingPongs() bool { return p.Test.PingPongs() && !p.OnFile() }

// DefaultSize is the test's, but at least a page of a file.
func (p Plan) DefaultSize() int64 {
	if p.OnFile() {
		return max(p.Test.DefaultSize, 4<<10)
	}
	return p.Test.DefaultSize
}

// NeedsFile returns a setting that only a run with a file can have, or "".
func (p Plan) NeedsFile() string {
	switch {
	case p.Direct:
		return "--direct"
	case p.Cold:
		return "--cold"
	case p.Level == Durable:
		return "--level durable"
	case p.Blocking:
		return "--blocking"
	}
	return ""
}

func (p Plan) checkFile() error {
	switch verb := p.Test.Verb; {
	case !p.File && p.NeedsFile() != "":
		return fmt.Errorf("%s needs --file", p.NeedsFile())
	case !p.File:
		return nil
	case p.OnFile() && verb != Read && verb != Write:
		return fmt.Errorf("a file needs a read test, a write test or --beside, not %q alone", p.Test.Name)
	case p.Domains > 1:
		return errors.New("a file has no --domains, since the server lends it to one domain at a time")
	case p.Both:
		return errors.New("a file has no --both, since only the server has one")
	case p.Level == Durable && verb == Read:
		return fmt.Errorf("--level durable is for writes, and %q never changes a file", p.Test.Name)
	case p.Level == Local && p.WritesFile():
		return errors.New(`--level "local" does not show that a write has reached the file; give delivered or durable`)
	case p.Cold && (p.Direct || p.WritesFile()):
		return errors.New("--cold is for reads without --direct")
	case p.Blocking && (p.Beside > 0 || p.Engine == Net):
		return errors.New("--blocking has no --beside or --engine net")
	}
	return p.checkAccessSize()
}

func (p Plan) checkAccessSize() error {
	var why string
	switch size := p.AccessSize(); {
	case size == 0:
		why = "an access to a file has at least 1 byte"
	case p.Direct && size%sector != 0 && (p.WritesFile() || p.Engine == Net):
		why = fmt.Sprintf("with --direct, writes and --engine net need a multiple of %d bytes", sector)
	default:
		return nil
	}
	if p.Beside > 0 {
		return fmt.Errorf("--beside %q: %s", parse.FormatSize(p.Beside), why)
	}
	return &SizeError{parse.FormatSize(p.Size), why}
}
