// Blockserver serves the blocks of a file, in the manner of a storage RPC layer.
// A request is a small message that names a region of the client's memory, and
// the server pulls or pushes the block by RMA.
//
//	blockserver serve -file disk.img -listen 127.0.0.1:7000
//	blockserver load -server 127.0.0.1:7000 -clients 20
//
// Load overwrites blocks, gives some requests too little time on purpose, and
// checks that every acknowledged write reads back.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "blockserver:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch {
	case len(args) > 0 && args[0] == "serve":
		return serveCommand(ctx, args[1:])
	case len(args) > 0 && args[0] == "load":
		return loadCommand(ctx, args[1:])
	}
	return errors.New("want the command serve or load; add -h for its flags")
}
