package job

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/job/internal/pmi"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

const (
	fanOut = 4
	// A rank that cannot reach its parent tries others, so that one broken path does
	// not stop a job which may never use it, or which is there to find it.
	maxDials    = 8
	dialTimeout = 5 * time.Second
)

var adoption = msg.Recv{Tag: uint64(adopt), Tagged: true}

func cardKey(rank int) string { return fmt.Sprint("ringfab-", rank) }

// connect builds the tree. Each rank gives the launcher a card, with an address and a
// secret, and dials its parent with that one's secret. It accepts children only once it
// has a parent itself, so every path leads to rank 0.
func (t *tree) connect(ctx context.Context, launcher *pmi.Client, listenOn string, options cm.Options) error {
	options.AwaitConfirm, options.ManualConfirm = false, false
	listener, err := t.domain.Listen(listenOn, fabric.ListenConfig{Conn: options})
	if err != nil {
		return err
	}
	defer listener.Close()
	secret := rand.Text()
	if err := launcher.Put(ctx, cardKey(t.rank), listener.Addr().String()+","+secret); err != nil {
		return fmt.Errorf("publish the address: %w", err)
	}
	if err := launcher.Barrier(ctx); err != nil {
		return fmt.Errorf("wait for all ranks to join: %w; one may have exited, or be slow to start", err)
	}
	config := fabric.EndpointConfig{Conn: options}
	if t.rank > 0 {
		if err := t.findParent(ctx, launcher, config); err != nil {
			return err
		}
	}

	accepting, stop := context.WithCancel(ctx)
	accepted := make(chan []*link)
	go func() { accepted <- t.accept(accepting, listener, secret, config) }()
	err = launcher.Barrier(ctx)
	stop()
	t.children = slices.DeleteFunc(<-accepted, dropIfAbandoned)
	if err != nil {
		return fmt.Errorf("wait for all ranks to connect: %w; one may have exited, or be out of reach", err)
	}
	return nil
}

func (t *tree) findParent(ctx context.Context, launcher *pmi.Client, config fabric.EndpointConfig) error {
	var firstErr error
	candidate := (t.rank - 1) / fanOut
	for range maxDials {
		addr, secret, err := getCard(ctx, launcher, candidate)
		if err != nil {
			return fmt.Errorf("get the address of rank %d: %w", candidate, err)
		}
		config.Data = fmt.Append(nil, t.rank, ",", secret)
		endpoint, err := t.dial(ctx, addr, config)
		if err == nil {
			t.parent = &link{rank: candidate, endpoint: endpoint}
			if err := endpoint.SendMsg(ctx, msg.Send{Tag: uint64(adopt), Tagged: true, Level: op.Delivered}); err != nil {
				return t.parent.explain(ctx, err)
			}
			return nil
		}
		if errors.Is(err, op.ErrTLS) { // the path works, and another would only hide the mistake
			return fmt.Errorf("connect to rank %d: %w", candidate, err)
		}
		firstErr = cmp.Or(firstErr, fmt.Errorf("cannot reach rank %d: %w", candidate, err))
		if ctx.Err() != nil {
			return fmt.Errorf("%w; %w", context.Cause(ctx), firstErr)
		}
		if candidate = (candidate + 1) % t.size; candidate == t.rank {
			candidate = (candidate + 1) % t.size
		}
	}
	return fmt.Errorf("%w; unless it has exited, %s", firstErr, interfaceAdvice)
}

func getCard(ctx context.Context, launcher *pmi.Client, rank int) (addr netip.AddrPort, secret string, err error) {
	card, err := launcher.Get(ctx, cardKey(rank))
	if err != nil {
		return addr, "", err
	}
	text, secret, _ := strings.Cut(card, ",")
	if addr, err = netip.ParseAddrPort(text); err != nil {
		return addr, "", fmt.Errorf("%w: the launcher gave %.100q", op.ErrProtocol, text)
	}
	return addr, secret, nil
}

func (t *tree) dial(ctx context.Context, addr netip.AddrPort, config fabric.EndpointConfig) (*fabric.Endpoint, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, dialTimeout, op.ErrTimedOut)
	defer cancel()
	return t.domain.Dial(ctx, addr.String(), config)
}

// accept takes the ranks that know the secret, until ctx ends.
func (t *tree) accept(ctx context.Context, listener *fabric.Listener, secret string, config fabric.EndpointConfig) (links []*link) {
	for {
		request, err := listener.NextRequest(ctx)
		if err != nil {
			return links
		}
		number, shown, _ := strings.Cut(string(request.Data()), ",")
		rank, err := strconv.Atoi(number)
		if err != nil || subtle.ConstantTimeCompare([]byte(shown), []byte(secret)) != 1 {
			_ = request.Reject(nil) // fails if the stranger has left
		} else if endpoint, err := request.Accept(ctx, nil, config); err == nil {
			links = append(links, &link{rank: rank, endpoint: endpoint})
		}
	}
}

// dropIfAbandoned closes a link whose dialler gave up just as it was accepted, and went
// to another parent. A child's adoption has arrived before it enters the barrier.
func dropIfAbandoned(l *link) bool {
	if _, adopted := l.endpoint.Peek(adoption); adopted && l.endpoint.Discard(adoption) == nil {
		return false
	}
	l.endpoint.Close()
	return true
}
