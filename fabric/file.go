package fabric

import (
	"fmt"
	"math"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/xfer"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

// RegisterFile is [Domain.RegisterWith] for a range of a file. Peers reach it with ordinary reads and
// writes, at addresses that count from the range's start. It allows no atomics, and of the options only a key and CopyReads.
//
// The file stays the program's. Close it after the region, or accesses fail. The range
// may reach beyond a regular file's end, which writes then move.
func (d *Domain) RegisterFile(file mr.FileRange, access mr.Access, options mr.Options) (*Region, error) {
	return d.registerFile(op.AnyPeer, file, access, options)
}

// RegisterFile is [Domain.RegisterFile] for this endpoint's peer alone.
func (e *Endpoint) RegisterFile(file mr.FileRange, access mr.Access, options mr.Options) (*Region, error) {
	return e.Link().RegisterFile(file, access, options)
}

func (d *Domain) registerFile(to op.Peer, file mr.FileRange, access mr.Access, options mr.Options) (*Region, error) {
	key, err := chosenKey(options)
	if err != nil {
		return nil, err
	}
	if access&mr.RemoteAtomic != 0 || options.Pin || options.VirtualAddress {
		return nil, invalid("a file region cannot have RemoteAtomic, Pin or VirtualAddress")
	}
	f, err := d.inspect(file, access&mr.RemoteRead != 0, access&mr.RemoteWrite != 0)
	if err != nil {
		return nil, fmt.Errorf("register a file: %w", err)
	}
	r := &Region{domain: d}
	err = d.locked(func() error {
		if err := d.attachDisk(); err != nil {
			return err
		}
		r.file = d.disk.Open(f)
		r.file.NoSplice = options.CopyReads
		granted, err := d.regions.AddFile(disk.Extent{Handle: r.file, Offset: file.Offset, Len: int(file.Len)}, uint8(access), to, key)
		if r.remote = mr.Remote(granted); err != nil {
			r.file.Close()
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("register %s: %w", f.Name, err)
	}
	return r, nil
}

// inspect checks a range, and what will be done to it. It makes system calls, so it comes before the lock.
func (d *Domain) inspect(r mr.FileRange, reads, writes bool) (*disk.File, error) {
	if r.File == nil {
		return nil, invalid("a range without a file")
	}
	if r.Offset < 0 || r.Len < 0 || r.Len > math.MaxInt-disk.PipeSize-r.Offset {
		return nil, invalid("%d bytes at offset %d of %s", r.Len, r.Offset, r.File.Name())
	}
	switch f, err := d.env.Engine.Inspect(r.File); {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", r.File.Name(), err)
	case reads && !f.Readable:
		return nil, invalid("%s is not open for reading", f.Name)
	case writes && !f.Writable:
		return nil, invalid("%s is not open for writing, or has O_APPEND", f.Name)
	case f.IsDevice && r.Offset+r.Len > f.Size:
		return nil, invalid("%d bytes at offset %d of %s, which has %d", r.Len, r.Offset, f.Name, f.Size)
	default:
		return f, nil
	}
}

// attachDisk comes before each use of a file. A domain that has none pays nothing for them.
func (d *Domain) attachDisk() error {
	if err := d.ended(); err != nil || d.disk.Attached() {
		return err
	}
	device, err := d.env.Engine.OpenDevice()
	if err == nil {
		d.disk.Attach(device, &d.pool.Bytes)
		d.env.Mux.Serve(d.disk)
	}
	return err
}

// awaitDisk needs the lock, and lets go of it meanwhile.
func (d *Domain) awaitDisk(done func() bool) {
	_ = d.await(progress.Forever, &d.disk.Settled, done) // it cannot fail
}

// beginWith is begin for a write or a read, whose local side may be a file.
func (d *Domain) beginWith(role xfer.Role, r *mr.FileRange) (*xfer.Op, error) {
	if !namesFile(r) {
		return d.begin(role), nil
	}
	local := mr.FileRange{Offset: r.Offset, Len: r.Len}
	if r.File != nil {
		local.File = new(*r.File) // if the caller's pointer were kept, the compiler would move every caller's Bufs to the heap
	}
	f, err := d.inspect(local, role == xfer.Write, role == xfer.Read)
	o := d.begin(role)
	if err != nil {
		return o, err
	}
	o.Local, o.Len = &xfer.LocalFile{File: f, Offset: r.Offset}, int(r.Len)
	return o, d.attachDisk()
}

func namesFile(r *mr.FileRange) bool { return r.File != nil || r.Offset|r.Len != 0 }

// checkLocalFile follows the filling of such an operation, and takes the error of that.
func checkLocalFile(o *xfer.Op, err error) error {
	if err != nil || o.Local == nil {
		return err
	}
	if len(o.Bufs.Bufs()) > 0 || o.Silent || o.Inject {
		return invalid("File does not go with Bufs, Silent or Inject")
	}
	if o.Len == 0 {
		o.Local = nil
		return nil
	}
	if o.Role == xfer.Write {
		o.WantsAck = true // until then, the kernel may hold the file's own pages
		return nil
	}
	for _, remote := range o.Ranges() {
		if f := o.Local.File; !f.Aligned(o.Local.Offset, int(remote.Len)) {
			return invalid("%s has O_DIRECT, so the offset %d and the length %d must be multiples of %d", f.Name, o.Local.Offset, remote.Len, f.Align)
		}
	}
	return nil
}
