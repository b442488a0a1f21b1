package fabric

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/internal/stream"
)

// dialRace is a blocking dial to several addresses. It is a member of its domain until one connects.
type dialRace struct {
	*stream.Race
	endpoint *Endpoint
	began    time.Time
	err      error // why the winner could not be used
}

// dialAny dials the first of peers that TCP reaches.
func (d *Domain) dialAny(ctx progress.Context, peers []netip.AddrPort, config EndpointConfig) (*Endpoint, error) {
	r := new(dialRace)
	err := d.locked(func() (err error) {
		if r.endpoint, err = d.newEndpoint(&config, false); err != nil {
			return err
		}
		return r.run(ctx, peers, &config)
	})
	return r.endpoint, err
}

// run needs the lock, and lets go of it meanwhile.
func (r *dialRace) run(ctx progress.Context, peers []netip.AddrPort, config *EndpointConfig) error {
	d, setup := r.endpoint.domain, &r.endpoint.core.Setup
	if err := cmp.Or(config.checkData(), setup.Policy.CheckData(nil, config.Data)); err != nil {
		return err
	}
	r.Race, r.began = d.env.Mux.Race(peers, config.Source, setup.Tuning, setup.Policy.ConnectTimeout()), d.env.Clock.Now()
	if config.DataFor == nil { // the request need not wait until this goroutine runs again
		r.Won = func() { r.request(config.Data, nil) }
	}
	d.members[r] = struct{}{}
	d.dialed()
	if err := d.await(ctx, &r.Done, r.Over); err != nil {
		r.Abort(err)
	}
	delete(d.members, r)
	if r.Err != nil {
		r.endpoint.core.NoteFailed(peers[0], r.Err)
		return r.Err
	}
	if config.DataFor != nil {
		r.request(r.dataFor(config))
	}
	if r.err != nil {
		return r.err
	}
	return r.endpoint.awaitHandshake(ctx)
}

// dataFor lets go of the lock while it asks the program.
func (r *dialRace) dataFor(config *EndpointConfig) ([]byte, error) {
	driver := r.endpoint.domain.driver
	driver.Unlock()
	defer driver.Lock()
	return config.privateData(func() (Route, error) { return routeTo(r.Winner, config.Source) })
}

// request begins the handshake on the connection that has won, or else closes that.
func (r *dialRace) request(data []byte, dataErr error) {
	e, d := r.endpoint, r.endpoint.domain
	if r.err = cmp.Or(dataErr, e.core.Policy.CheckData(nil, data), d.ended(), e.core.Rx.Err()); r.err != nil {
		d.env.Mux.Discard(r.Conn)
		return
	}
	e.core.Conn.DialOver(r.Conn, r.Winner, data)
	if timeout := e.core.Policy.ConnectTimeout(); timeout > 0 {
		e.core.Conn.SetConnectDeadline(r.began.Add(timeout))
	}
	e.enlist(e)
}

func (r *dialRace) close()           { r.Abort(errDomainClosed) }
func (r *dialRace) fail(cause error) { r.Abort(cause) }
