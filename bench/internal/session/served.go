package session

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/ringfab/ringfab/bench/internal/disk"
	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/bench/internal/load"
	"github.com/ringfab/ringfab/bench/internal/netload"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// served is the server's end of one run.
type served struct {
	greeting hello
	plan     plan.Plan
	tls      *tls.Config
	domain   *fabric.Domain
	control  *control
	file     *disk.File // if the plan has one

	respond func(context.Context) error
	tcp     tcpReader
	release func() // runs after the domain has closed
}

func (s *Server) serveRun(ctx context.Context, request *fabric.Request, greeting hello) {
	run := &served{greeting: greeting, plan: greeting.Plan.WithDefaults(), tls: s.config.TLS, release: func() {}}
	run.plan.TLS = run.tls != nil
	unreserve, err := s.budget.reserve(ctx, run.plan)
	if err != nil {
		s.reject(request, err)
		return
	}
	defer unreserve()
	var giveBack func()
	if run.file, giveBack, err = s.file.borrow(ctx, run.plan); err != nil {
		s.reject(request, err)
		return
	}
	defer giveBack()
	engine := run.plan.Engine
	if engine == plan.AnyEngine || engine == plan.Net {
		engine = s.config.Engine
	}
	if greeting.ServerCPU != nil {
		unpin, err := host.PinGoroutine(*greeting.ServerCPU)
		if err != nil {
			s.reject(request, err)
			return
		}
		defer unpin()
	}
	if run.domain, err = OpenDomain(engine, run.plan.Wait); err != nil {
		s.reject(request, err)
		return
	}
	log := s.config.Log.With("client", request.PeerAddr(), "run", run.plan.String(), "engine", engineOf(run.domain, run.plan))
	run.control, err = openControl(run.domain, func(config fabric.EndpointConfig) (*fabric.Endpoint, error) {
		return request.Accept(ctx, run.domain, config)
	})
	if err == nil {
		err = run.serve(ctx, s)
	}
	err = errors.Join(err, run.domain.Close())
	run.release()
	if err != nil {
		log.Warn("failed", "reason", err)
	} else {
		log.Info("served")
	}
}

// serve runs phases until the client leaves, and tells it of any failure.
func (r *served) serve(serverCtx context.Context, s *Server) error {
	ctx, cancel := context.WithCancelCause(serverCtx)
	defer cancel(nil)
	connected := r.control.Context()
	defer context.AfterFunc(connected, func() { cancel(context.Cause(connected)) })()

	err := r.connect(ctx, s)
	for err == nil {
		err = r.runPhase(ctx)
	}
	if err = causeOf(ctx, err); errors.Is(err, op.ErrShutdown) {
		return nil
	}
	farewell, done := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer done()
	if serverCtx.Err() != nil {
		err = errors.New("it was told to stop")
	}
	_ = r.control.send(farewell, message{Kind: kindFailure, Error: err.Error()}) // the client may be gone
	return err
}

func (r *served) runPhase(ctx context.Context) error {
	if _, err := r.control.expect(ctx, kindBegin); err != nil {
		return err
	}
	if r.plan.Cold {
		if err := r.file.Evict(); err != nil {
			return err
		}
	}
	tcp := r.tcp.start()
	spent := startMeter(r.domain, r.plan, r.greeting.Domain)
	if err := r.control.send(ctx, message{Kind: kindReady}); err != nil {
		return err
	}
	if err := r.respond(ctx); err != nil {
		return err
	}
	usage := spent()
	_, retransmits := tcp()
	return r.control.send(ctx, message{Kind: kindReport, Usage: usage, Retransmits: &retransmits})
}

func (r *served) connect(ctx context.Context, s *Server) error {
	token, joiners, stop := s.expectJoiners()
	defer stop()
	file, err := r.offerFile()
	if err != nil {
		return err
	}
	welcome := message{Kind: kindWelcome, Token: token, Engine: engineOf(r.domain, r.plan), Host: host.Name(), File: file}
	if r.plan.Engine == plan.Net {
		return r.connectNet(ctx, welcome)
	}
	if r.plan.Test.UsesRPC() {
		return r.connectRPC(ctx, welcome)
	}
	side, err := load.New(r.domain, r.plan, load.Server)
	r.respond, r.release = side.Respond, side.Free
	if err != nil {
		return err
	}
	welcome.Memory, welcome.Bulk = side.Remote(), side.BulkTarget()
	links := make([]fabric.Link, r.plan.Conns+r.plan.Idle)
	var rdms []*fabric.RDM
	if r.plan.Endpoint == plan.Connectionless {
		rdms = make([]*fabric.RDM, r.plan.Conns)
	}
	for i := range rdms {
		if rdms[i], err = openRDM(r.domain, r.control, side.Queues(), r.tls); err != nil {
			return err
		}
		welcome.Ports = append(welcome.Ports, rdms[i].Addr().Port())
	}
	if err := r.control.send(ctx, welcome); err != nil {
		return err
	}
	for i, rdm := range rdms {
		if links[i], err = awaitPeer(ctx, rdm, token); err != nil {
			return err
		}
	}
	for range len(links) - len(rdms) {
		if err := r.acceptJoiner(ctx, joiners, side.Queues(), links); err != nil {
			return err
		}
	}
	r.tcp = tcpOfLinks(links[:r.plan.Conns])
	return side.Attach(links[:r.plan.Conns], r.greeting.Memory)
}

func awaitPeer(ctx context.Context, rdm *fabric.RDM, token uint64) (fabric.Link, error) {
	ctx, cancel := withPatience(ctx)
	defer cancel()
	first, err := rdm.RecvMsg(ctx, msg.Recv{Tag: token, Tagged: true})
	return rdm.Link(first.Peer), causeOf(ctx, err)
}

func (r *served) acceptJoiner(ctx context.Context, joiners <-chan joiner, queues fabric.Queues, links []fabric.Link) (err error) {
	ctx, cancel := withPatience(ctx)
	defer cancel()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case j := <-joiners:
		if j.index < 0 || j.index >= len(links) || links[j.index] != (fabric.Link{}) {
			err := fmt.Errorf("connection %d is not awaited", j.index)
			return errors.Join(err, j.request.Reject([]byte(err.Error())))
		}
		links[j.index], err = linkOf(j.request.Accept(ctx, r.domain, fabric.EndpointConfig{Queues: queues}))
		return err
	}
}

func (r *served) connectNet(ctx context.Context, welcome message) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", anyPortBeside(r.control))
	if err != nil {
		return err
	}
	address, err := netip.ParseAddrPort(listener.Addr().String())
	if err == nil {
		welcome.Ports = []uint16{address.Port()}
		err = r.control.send(ctx, welcome)
	}
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	const perHandshake = 50 * time.Millisecond // they come one after another
	ctx, cancel := context.WithTimeoutCause(ctx, patience+time.Duration(r.plan.Conns)*perHandshake, errSilent)
	defer cancel()
	baseline, err := netload.Accept(ctx, listener, r.tls, r.plan, welcome.Token, r.file)
	if err != nil {
		return causeOf(ctx, err)
	}
	r.respond, r.release, r.tcp = baseline.Respond, baseline.Close, baseline.TCP
	return nil
}
