// Package pmi is a client of the PMI-1 wire protocol, which MPICH's mpiexec and
// Slurm's srun speak on a socket that each process inherits. A request is one
// line of key=value fields, and so is its reply.
package pmi

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ringfab/ringfab/op"
)

// maxLine is well above the 1,024 bytes that the launchers allow a value.
const maxLine = 4 << 10

// Conn is the socket to a launcher.
type Conn interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
}

// Client is one rank's connection to its launcher. It makes one request at a
// time. After an error it can only be closed.
type Client struct {
	Rank, Size int

	conn    Conn
	replies *bufio.Reader
	kvs     string // the name of the job's key-value space
}

// NewClient takes over conn.
func NewClient(conn Conn, rank, size int) *Client {
	return &Client{Rank: rank, Size: size, conn: conn, replies: bufio.NewReaderSize(conn, maxLine)}
}

// Init comes first. From then on, mpiexec ends the job if the process exits without Finalize.
func (c *Client) Init(ctx context.Context) error {
	r, err := c.call(ctx, "cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")
	if err != nil {
		return err
	}
	if version := r["pmi_version"]; version != "1" {
		return fmt.Errorf("%w: the launcher speaks version %.20q of PMI, not 1", op.ErrUnsupported, version)
	}
	if r, err = c.call(ctx, "cmd=get_my_kvsname", "my_kvsname"); err != nil {
		return err
	}
	if c.kvs = r["kvsname"]; c.kvs == "" {
		return fmt.Errorf("%w: the launcher named no key-value space", op.ErrProtocol)
	}
	return nil
}

// Put stores a value, which all ranks can get after the next Barrier. The key and
// the value must be short, and have no spaces or equals signs.
func (c *Client) Put(ctx context.Context, key, value string) error {
	_, err := c.call(ctx, fmt.Sprintf("cmd=put kvsname=%s key=%s value=%s", c.kvs, key, value), "put_result")
	return err
}

// Get returns a value that some rank has put.
func (c *Client) Get(ctx context.Context, key string) (string, error) {
	r, err := c.call(ctx, fmt.Sprintf("cmd=get kvsname=%s key=%s", c.kvs, key), "get_result")
	return r["value"], err
}

// Barrier returns once every rank has called it.
func (c *Client) Barrier(ctx context.Context) error {
	_, err := c.call(ctx, "cmd=barrier_in", "barrier_out")
	return err
}

// Finalize tells the launcher that the process may exit.
func (c *Client) Finalize(ctx context.Context) error {
	_, err := c.call(ctx, "cmd=finalize", "finalize_ack")
	return err
}

// Close ends a request that waits.
func (c *Client) Close() error { return c.conn.Close() }

func (c *Client) call(ctx context.Context, request, want string) (reply, error) {
	keep := context.AfterFunc(ctx, func() { _ = c.conn.SetDeadline(time.Unix(1, 0)) }) // fails only once closed
	line, err := c.roundTrip(request)
	switch {
	case !keep():
		return nil, context.Cause(ctx)
	case errors.Is(err, bufio.ErrBufferFull):
		return nil, fmt.Errorf("%w: the launcher sent a line of over %d bytes", op.ErrProtocol, maxLine)
	case err != nil:
		return nil, fmt.Errorf("the launcher has gone: %w (%w)", op.ErrReset, err)
	}
	return parseReply(line, want)
}

func (c *Client) roundTrip(request string) (string, error) {
	// Slurm takes what one read gives for a whole request.
	if _, err := io.WriteString(c.conn, request+"\n"); err != nil {
		return "", err
	}
	line, err := c.replies.ReadSlice('\n')
	return string(line), err
}
