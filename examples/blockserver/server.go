package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rpc"
)

const (
	maxBlocks = 1 << 32
	// patience is how long a frozen client can hold a block's lock, and how long a shutdown may take.
	patience = 20 * time.Second
)

var errRange = rpc.Errorf(1, "want whole blocks within the disk, and one for a write")

func serve(ctx context.Context, domain *fabric.Domain, args []string) error {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	listen := flags.String("listen", "127.0.0.1:7000", "the address to listen on")
	metricsAddr := flags.String("metrics", "127.0.0.1:7001", "the address of the metrics for Prometheus")
	path := flags.String("file", "", "the file to serve; it is made or grown as needed")
	blocks := flags.Uint64("blocks", 1024, "how many blocks of 32 KiB to serve")
	secure, err := parse(flags, args)
	if *path == "" || *blocks == 0 || *blocks > maxBlocks {
		return fmt.Errorf("serve needs -file, and -blocks from 1 to %d", uint64(maxBlocks))
	} else if err != nil {
		return err
	}
	d := &disk{blocks: *blocks}
	if err := d.open(*path); err != nil {
		return err
	}
	defer d.file.Close()
	measure, stopMetrics, err := serveMetrics(*metricsAddr, domain)
	if err != nil {
		return err
	}
	defer stopMetrics()
	server, err := rpc.NewServer(rpc.ServerConfig{
		Handlers:   map[string]rpc.Handler{"read": d.read, "write": d.write},
		Middleware: []func(rpc.Handler) rpc.Handler{measure},
	})
	if err != nil {
		return err
	}
	secure.Heartbeat = patience
	listener, err := domain.Listen(*listen, fabric.ListenConfig{Conn: secure})
	if err != nil {
		return err
	}
	fmt.Println("listening on", listener.Addr())
	err = server.Serve(ctx, listener)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return errors.Join(err, server.Shutdown(ctx))
}

type disk struct {
	file   *os.File
	blocks uint64
	// locks keep a write that its caller has given up from landing on top of a later one:
	// it has either finished by then, or it finds that its loan has ended.
	locks [1024]sync.Mutex
}

// open makes the file's name durable. The first durable write does so for its size.
func (d *disk) open(path string) (err error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	if d.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	info, err := d.file.Stat()
	if size := int64(d.blocks) * blockSize; err == nil && info.Size() < size {
		err = d.file.Truncate(size)
	}
	return errors.Join(err, dir.Sync())
}

// locate returns as much of the file as the call has lent.
func (d *disk) locate(r *rpc.Request) (_ mr.FileRange, ok bool) {
	var first uint64
	_, err := binary.Decode(r.Body, binary.BigEndian, &first)
	size := r.Loan(0).Len()
	ok = err == nil && size%blockSize == 0 && first < d.blocks && uint64(size/blockSize) <= d.blocks-first
	return mr.FileRange{File: d.file, Offset: int64(first) * blockSize, Len: size}, ok
}

func (d *disk) read(ctx context.Context, r *rpc.Request) ([]byte, error) {
	blocks, ok := d.locate(r)
	if !ok {
		return nil, errRange
	}
	return nil, r.Loan(0).PushFile(ctx, blocks)
}

func (d *disk) write(ctx context.Context, r *rpc.Request) ([]byte, error) {
	block, ok := d.locate(r)
	if !ok || block.Len != blockSize {
		return nil, errRange
	}
	lock := &d.locks[block.Offset/blockSize%int64(len(d.locks))]
	lock.Lock()
	defer lock.Unlock()
	return nil, r.Loan(0).PullFile(ctx, block, op.Durable)
}
