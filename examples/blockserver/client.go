package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"os"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/rpc"
)

// call reads or writes the blocks from first on, as far as the loan reaches.
func call(ctx context.Context, c *rpc.Client, method string, first uint64, loan rpc.Loan) error {
	_, err := c.Call(ctx, method, binary.BigEndian.AppendUint64(nil, first), nil, loan)
	return err
}

// dump has the server push from its file straight into ours.
func dump(ctx context.Context, domain *fabric.Domain, args []string) error {
	flags := flag.NewFlagSet("dump", flag.ExitOnError)
	addr := flags.String("server", "127.0.0.1:7000", "the server's address")
	path := flags.String("to", "copy.img", "the file to make")
	blocks := flags.Int64("blocks", 1024, "how many blocks to copy")
	secure, err := parse(flags, args)
	if err != nil {
		return err
	}
	c, err := rpc.NewClient(domain, *addr, rpc.ClientConfig{Conn: secure})
	if err != nil {
		return err
	}
	defer c.Close()
	file, err := os.OpenFile(*path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	loan := rpc.LendFile(mr.FileRange{File: file, Len: min(*blocks, maxBlocks) * blockSize}, mr.RemoteWrite)
	return errors.Join(call(ctx, c, "read", 0, loan), file.Close())
}
