// Package session sets a run up between a client and a server, and measures it.
//
// A run with several domains is as many runs to the server, which the client keeps in step.
// Each has a control connection over the fabric. Its private data carries
// the plan, and its messages start each phase and bring the server's costs back.
package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

const (
	// DefaultPort is where a server listens unless told otherwise.
	DefaultPort = 18620

	protocolVersion = 1
	// fileProtocol opens a run with a file. A server from before files refuses
	// it, where it would overlook a new key and measure its memory.
	fileProtocol = 2

	maxMessageBytes = 16 << 10
	// patience is how long a side waits for a step of the other.
	patience = 30 * time.Second
	// grace bounds the courtesies at the end of a run.
	grace = 2 * time.Second
)

// hello is the private data of a connection to the server. With a plan it opens
// a run; with a token it joins one.
type hello struct {
	Version int `json:"ringbench"`

	Plan      *plan.Plan `json:"plan,omitempty"`
	Memory    mr.Remote  `json:"memory,omitzero"`
	ServerCPU *int       `json:"server_cpu,omitempty"`
	Domain    int        `json:"domain,omitempty"` // which of the plan's

	Token uint64 `json:"token,omitempty"`
	Index int    `json:"index,omitempty"` // the idle connections follow the measured ones
}

// message is one control message. The server sends a welcome; then each phase
// is a begin from the client, and a ready and a report from the server.
type message struct {
	Kind string `json:"kind"`

	Token  uint64    `json:"token,omitempty"`
	Engine string    `json:"engine,omitempty"`
	Host   string    `json:"host,omitempty"`
	Memory mr.Remote `json:"memory,omitzero"`
	Bulk   mr.Remote `json:"bulk,omitzero"` // the target of --beside
	File   mr.Remote `json:"file,omitzero"`
	Ports  []uint16  `json:"ports,omitempty"` // for connections that do not use the listener

	Usage       meter.Usage `json:"usage,omitzero"`
	Retransmits *int64      `json:"retransmits,omitempty"` // an older server does not say
	Error       string      `json:"error,omitempty"`
}

const (
	kindWelcome = "welcome"
	kindBegin   = "begin"
	kindReady   = "ready"
	kindReport  = "report"
	kindFailure = "failure"
)

// errServer marks a failure that the server reported.
var errServer = errors.New("the server failed")

// control always has a receive posted, so that the server's last word arrives
// while the client is busy with a phase.
type control struct {
	*fabric.Endpoint
	cq    *fabric.CQ
	inbox [maxMessageBytes]byte
}

func openControl(domain *fabric.Domain, connect func(fabric.EndpointConfig) (*fabric.Endpoint, error)) (*control, error) {
	cq, err := domain.NewCQ(fabric.CQConfig{Size: 16})
	if err != nil {
		return nil, err
	}
	c := &control{cq: cq}
	if c.Endpoint, err = connect(fabric.EndpointConfig{Queues: fabric.Queues{CQ: cq}}); err != nil {
		return nil, err
	}
	return c, c.PostRecv(c.inbox[:], 0)
}

func (c *control) send(ctx context.Context, m message) error {
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	ctx, cancel := withPatience(ctx)
	defer cancel()
	return causeOf(ctx, c.SendMsg(ctx, msg.Send{Bufs: [][]byte{text}, Level: op.Delivered}))
}

// expect returns the next message, which must be of that kind.
func (c *control) expect(ctx context.Context, kind string) (m message, err error) {
	ctx, cancel := withPatience(ctx)
	defer cancel()
	var got [1]op.Completion
	if _, err := c.cq.Wait(ctx, got[:]); err != nil {
		return m, causeOf(ctx, err)
	}
	if got[0].Err != nil {
		return m, got[0].Err
	}
	switch err := json.Unmarshal(c.inbox[:got[0].Len], &m); {
	case err != nil:
		return m, fmt.Errorf("the peer is not ringbench: %w", err)
	case m.Kind == kindFailure:
		return m, fmt.Errorf("%w: %s", errServer, m.Error)
	case m.Kind != kind:
		return m, fmt.Errorf("the peer sent %q, want %q", m.Kind, kind)
	}
	return m, c.PostRecv(c.inbox[:], 0)
}

var errSilent = fmt.Errorf("the peer has been silent for %v", patience)

func withPatience(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, patience, errSilent)
}

// causeOf replaces an error that the end of ctx brought about with the reason for that end.
func causeOf(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// OpenDomain opens a domain on the named engine, with the library's defaults.
func OpenDomain(engine, wait string) (*fabric.Domain, error) {
	return fabric.Open(domainConfig(engine, wait))
}

func domainConfig(engine, wait string) (config fabric.Config) {
	switch engine {
	case plan.IOUring:
		config.Engine = fabric.IOUring
	case plan.Epoll:
		config.Engine = fabric.Epoll
	}
	if wait == plan.Sleep {
		config.Spin = -1
	}
	return config
}

// engineOf names what carries a run's data.
func engineOf(domain *fabric.Domain, p plan.Plan) string {
	if p.Engine == plan.Net {
		return plan.Net
	}
	return domain.Info().Engine.String()
}
