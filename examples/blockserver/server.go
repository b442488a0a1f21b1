package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/op"
)

const (
	// lanes is how many of one client's requests are served at once.
	lanes = 4
	// laneDepth is how many may wait in each before the client is no longer read.
	laneDepth = 16
	// clientPatience bounds how long a frozen client can hold a lane.
	clientPatience = time.Minute
	maxBlocks      = 1 << 32
)

func serveCommand(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	listen := flags.String("listen", "127.0.0.1:7000", "the address to listen on")
	path := flags.String("file", "", "the file to serve; it is made or grown as needed")
	blocks := flags.Uint64("blocks", 1024, "how many blocks of 32 KiB to serve")
	_ = flags.Parse(args) // it exits on an error
	if *path == "" || *blocks == 0 || *blocks > maxBlocks {
		return fmt.Errorf("serve needs -file, and -blocks from 1 to %d", uint64(maxBlocks))
	}
	file, err := openDisk(*path, int64(*blocks)*blockSize)
	if err != nil {
		return err
	}
	s := &server{file: file, blocks: *blocks}
	return errors.Join(s.listenAndServe(ctx, *listen), file.Sync(), file.Close())
}

func openDisk(path string, size int64) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && info.Size() < size {
		err = file.Truncate(size)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// server acknowledges a write once the file has it. It syncs only when it stops.
type server struct {
	file   *os.File
	blocks uint64
}

func (s *server) listenAndServe(ctx context.Context, addr string) error {
	var clients sync.WaitGroup
	defer clients.Wait()
	domain, err := fabric.Open(fabric.Config{})
	if err != nil {
		return err
	}
	defer domain.Close()
	listener, err := domain.Listen(addr, fabric.ListenConfig{})
	if err != nil {
		return err
	}
	fmt.Println("listening on", listener.Addr())
	for {
		client, err := listener.Accept(ctx, fabric.EndpointConfig{})
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		clients.Go(func() {
			if err := s.serveClient(client); !errors.Is(err, op.ErrShutdown) && ctx.Err() == nil {
				log.Printf("client %v: %v", client.PeerAddr(), err)
			}
		})
	}
}

// serveClient keeps the requests for one block in one lane, and so in order. A
// write that its client has given up on thus never lands on top of a later one.
func (s *server) serveClient(client *fabric.Endpoint) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	defer client.Close()
	var queues [lanes]chan request
	for i := range queues {
		queues[i] = make(chan request, laneDepth)
		defer close(queues[i])
		workers.Go(func() {
			for r := range queues[i] {
				s.answer(client, r)
			}
		})
	}
	message := make([]byte, requestSize)
	for {
		n, err := client.Recv(context.Background(), message)
		if err != nil {
			return err
		}
		r, err := decodeRequest(message[:n])
		if err != nil {
			return err
		}
		queues[r.Block%lanes] <- r
	}
}

var buffers = sync.Pool{New: func() any { return new([blockSize]byte) }}

func (s *server) answer(client *fabric.Endpoint, r request) {
	ctx, cancel := context.WithTimeout(context.Background(), clientPatience)
	defer cancel()
	buffer, _ := buffers.Get().(*[blockSize]byte)
	outcome := s.carryOut(ctx, client, r, buffer[:])
	buffers.Put(buffer) // a call that has returned, however it ended, holds no buffer
	if err := client.Send(ctx, encodeReply(r.ID, outcome)); err != nil && ctx.Err() != nil {
		client.Close()
	}
}

func (s *server) carryOut(ctx context.Context, client *fabric.Endpoint, r request, buffer []byte) error {
	if r.Block >= s.blocks {
		return fmt.Errorf("block %d of only %d", r.Block, s.blocks)
	}
	offset := int64(r.Block) * blockSize
	switch r.Verb {
	case readBlock:
		if _, err := s.file.ReadAt(buffer, offset); err != nil {
			return err
		}
		return client.Write(ctx, buffer, r.Buffer)
	case writeBlock:
		// This fails if the client gives up half way, so no block is ever torn.
		if err := client.Read(ctx, buffer, r.Buffer); err != nil {
			return err
		}
		_, err := s.file.WriteAt(buffer, offset)
		return err
	}
	return fmt.Errorf("unknown verb %d", r.Verb)
}
