package job

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/job/internal/pmi"
	"github.com/ringfab/ringfab/op"
)

const defaultJoinTimeout = time.Minute

// Config configures [Join]. The zero value works.
type Config struct {
	_ struct{}

	// Interface is the network to use: an interface's name, such as "ib0", or a subnet
	// in which each host has an address, such as "10.1.0.0/16". By default it is the
	// first that [fabric.Discover] lists, or loopback in a job of one rank.
	Interface string
	// RDM configures the rank's endpoint. Its Conn, and so its TLS, also governs the
	// job's own connections.
	RDM fabric.RDMConfig
	// JoinTimeout bounds Join: 1 minute by default, none if negative. A launcher does not
	// report a rank that exits before it joins, so this is how the others find out.
	JoinTimeout time.Duration
}

// Join opens an RDM on dom, and returns once every rank of the job has done so and has
// inserted all the others. Under a launcher, a process can call it only once.
//
// If the environment shows a launcher that does not offer PMI-1, such as Open MPI's
// mpirun, it fails with [op.ErrUnsupported] instead of making a job of one rank.
func Join(ctx context.Context, dom *fabric.Domain, config Config) (*Job, error) {
	launcher, err := pmi.Open()
	if err != nil {
		return nil, fmt.Errorf("job: join: %w", err)
	}
	return join(ctx, dom, config, launcher)
}

func join(ctx context.Context, dom *fabric.Domain, config Config, launcher *pmi.Client) (*Job, error) {
	j := &Job{launcher: launcher, tree: tree{domain: dom, size: 1}}
	if launcher != nil {
		j.tree.rank, j.tree.size = launcher.Rank, launcher.Size
	}
	if timeout := cmp.Or(config.JoinTimeout, defaultJoinTimeout); timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%w after %v", op.ErrTimedOut, timeout))
		defer cancel()
	}
	if err := j.start(ctx, config); err != nil {
		j.tree.announce(err)
		_ = j.Close() // err says more
		return nil, fmt.Errorf("job: join as rank %d of %d: %w", j.Rank(), j.Size(), err)
	}
	return j, nil
}

func (j *Job) start(ctx context.Context, config Config) error {
	// This is first, so that mpiexec notices if the process fails and exits.
	if j.launcher != nil {
		if err := j.launcher.Init(ctx); err != nil {
			return fmt.Errorf("greet the launcher: %w", err)
		}
	}
	host, err := chooseHost(ctx, config.Interface, j.Size())
	if err != nil {
		return err
	}
	anyPort := netip.AddrPortFrom(host, 0).String()
	if j.rdm, err = j.tree.domain.OpenRDM(anyPort, config.RDM); err != nil {
		return err
	}
	if j.Size() > 1 {
		if err := j.tree.connect(ctx, j.launcher, anyPort, config.RDM.Conn); err != nil {
			return err
		}
	}
	if err := j.insertPeers(ctx); err != nil {
		return err
	}
	// No rank sends before all know its address.
	return j.tree.barrier(ctx, barrier)
}

// insertPeers gathers the addresses over the tree. To get each from the launcher
// would cost it a request for every pair of ranks.
func (j *Job) insertPeers(ctx context.Context) error {
	addrs, err := j.tree.allGather(ctx, []byte(j.rdm.Addr().String()))
	if err != nil {
		return err
	}
	j.peers, j.ranks = make([]op.Peer, len(addrs)), make(map[op.Peer]int, len(addrs))
	for rank, text := range addrs {
		addr, err := netip.ParseAddrPort(string(text))
		if err == nil {
			j.peers[rank], err = j.rdm.Insert(addr)
		}
		if err != nil {
			return fmt.Errorf("insert rank %d: %w", rank, err)
		}
		if other, taken := j.ranks[j.peers[rank]]; taken {
			return fmt.Errorf("%w: ranks %d and %d both have the address %v; %s", op.ErrInvalid, other, rank, addr, interfaceAdvice)
		}
		j.ranks[j.peers[rank]] = rank
	}
	return nil
}
