package fabric

import (
	"fmt"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/mem"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

// Region is memory, or a range of a file, that peers may reach by its key.
type Region struct {
	domain *Domain
	remote mr.Remote
	unpin  func()
	file   *disk.Handle // nil for memory
	closed bool
}

// Register lets every peer of the domain that learns the key reach p, with the
// given rights, until the region closes. It makes no system call. The program
// may go on using p, and must itself order that use against the peers'.
func (d *Domain) Register(p []byte, access mr.Access) (*Region, error) {
	return d.register(op.AnyPeer, p, access, mr.Options{})
}

// RegisterWith is [Domain.Register] with options.
func (d *Domain) RegisterWith(p []byte, access mr.Access, options mr.Options) (*Region, error) {
	return d.register(op.AnyPeer, p, access, options)
}

// Register is [Domain.Register] for this endpoint's peer alone.
func (e *Endpoint) Register(p []byte, access mr.Access) (*Region, error) {
	return e.RegisterWith(p, access, mr.Options{})
}

// RegisterWith is [Endpoint.Register] with options.
func (e *Endpoint) RegisterWith(p []byte, access mr.Access, options mr.Options) (*Region, error) {
	return e.Link().RegisterWith(p, access, options)
}

// Register is [Domain.Register] for one peer alone.
func (r *RDM) Register(to op.Peer, p []byte, access mr.Access) (*Region, error) {
	return r.RegisterWith(to, p, access, mr.Options{})
}

// RegisterWith is [RDM.Register] with options.
func (r *RDM) RegisterWith(to op.Peer, p []byte, access mr.Access, options mr.Options) (*Region, error) {
	return r.Link(to).RegisterWith(p, access, options)
}

func (d *Domain) register(to op.Peer, p []byte, access mr.Access, options mr.Options) (*Region, error) {
	key, err := chosenKey(options)
	if err != nil {
		return nil, err
	}
	if options.Pin {
		d.preparePin(p)
	}
	r := &Region{domain: d}
	err = d.locked(func() error {
		granted, err := d.regions.Add(p, uint8(access), to, key, options.VirtualAddress)
		if err == nil && options.Pin {
			r.unpin = d.env.Engine.Pin(p)
		}
		r.remote = mr.Remote(granted)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("register %d bytes: %w", len(p), err)
	}
	return r, nil
}

// chosenKey returns nil if the key is to be random.
func chosenKey(options mr.Options) (key *uint64, err error) {
	if options.UseKey {
		key = new(options.Key)
	} else if options.Key != 0 {
		err = invalid("Key is set without UseKey")
	}
	return key, err
}

// preparePin brings p's pages in without the lock, so that pinning them under it
// is brief. It first tries one page, since memory that cannot be pinned, such as a
// file's, must not be dirtied for nothing.
func (d *Domain) preparePin(p []byte) {
	first := p[:min(len(p), 1)]
	mem.Prefault(first, false)
	var unpin func()
	_ = d.locked(func() error { // register reports a domain that has ended
		if unpin = d.env.Engine.Pin(first); unpin != nil {
			unpin()
		}
		return nil
	})
	if unpin != nil {
		mem.Prefault(p, true)
	}
}

// Remote returns what a peer needs to reach the whole region.
func (r *Region) Remote() mr.Remote { return r.remote }

// Pinned reports whether the kernel granted [mr.Options.Pin].
func (r *Region) Pinned() bool { return r.unpin != nil }

// Close ends the peers' access, without waiting for them. Once it returns, none
// reads or changes a byte of the region, and an access that was under way fails.
// A second Close does nothing.
//
// For a file, Close waits for what the disk is doing, and nothing else waits with it. A read may still deliver
// what it had taken from the file. If that was 256 KiB or more at once, it can be the page cache's own pages,
// and so show what is written there until the peer has received it. [mr.Options.CopyReads] prevents that.
func (r *Region) Close() error {
	d := r.domain
	d.driver.Lock()
	defer d.driver.Unlock()
	if !r.closed && !d.closed {
		r.revoke()
	}
	if r.file != nil {
		r.file.Close()
		d.awaitDisk(r.file.Idle)
	}
	return nil
}

func (r *Region) revoke() {
	d := r.domain
	r.closed = true
	d.regions.Remove(r.remote.Key)
	d.env.Memory.Revoke(r.remote.Key)
	if r.unpin != nil {
		r.unpin()
	}
}
