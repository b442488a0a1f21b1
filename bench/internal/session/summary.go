package session

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/result"
)

func (cs clients) summarize(run Run, o outcome, partial bool) *result.Result {
	c, p := cs[0], run.Plan
	r := &result.Result{
		Format: result.Format, Test: p.Test.Name, Size: p.Size,
		Engine: engineOf(c.domain, p), ServerEngine: c.welcome.Engine, Wait: plan.Sleep,
		Window: int64(p.Window), Conns: int64(p.Conns), Idle: int64(p.Idle),
		Both: p.Both, Pin: p.Pin, Verify: p.Verify, Partial: partial, TLS: c.control.TLS() != nil,
		Beside: p.Beside, Rails: int64(p.Rails), RailAddresses: parse.FormatRails(c.rails),
		FileSize: c.fileSize(), Direct: p.Direct, Cold: p.Cold, Blocking: p.Blocking,
		Ops: o.phase.Done(), Seconds: *rounded(o.elapsed().Seconds(), 9),
		Domains: int64(len(cs)), Time: o.began.UTC().Format(time.RFC3339), Label: run.Label,
		ClientHost: host.Name(), ServerHost: c.serverHost(run.Address),
		ClientAddress: c.control.LocalAddr().Addr().Unmap().String(), ServerAddress: c.control.PeerAddr().Addr().Unmap().String(),
	}
	perOp := func(total float64) *float64 { return rounded(total/float64(max(1, r.Ops)), 6) }
	r.AllocsPerOp, r.ServerAllocsPerOp = perOp(float64(o.client.Allocs)), perOp(float64(o.server.Allocs))
	r.CPUUSPerOp, r.ServerCPUUSPerOp = perOp(*microseconds(o.client.CPU)), perOp(*microseconds(o.server.CPU))
	if p.Engine != plan.Net {
		r.Endpoint, r.Wait = p.Endpoint, p.Wait
		r.SyscallsPerOp, r.ServerSyscallsPerOp = perOp(float64(o.client.Syscalls)), perOp(float64(o.server.Syscalls))
		if p.Test.HasLevel() {
			r.Level = p.Level
		}
	}
	if p.WritesFile() {
		r.Level = p.Level
	}
	if p.Idle > 0 {
		r.BytesPerIdleConn = rounded(c.bytesPerIdleConn, 0)
	}
	if p.Test.Streams || p.Test.Verb == plan.Call {
		rate := float64(r.Ops) / max(o.elapsed(), 1).Seconds()
		r.MsgsPerS, r.BytesPerS = rounded(rate, 3), rounded(rate*float64(p.Size), 0)
	}
	if gigabytes := float64(r.Ops) * float64(p.Size) / 1e9; p.Test.Streams && gigabytes > 0 {
		r.ServerCPUSPerGB = rounded(o.server.CPU.Seconds()/gigabytes, 6)
	}
	if p.Beside > 0 {
		r.BesideBytesPerS = rounded(float64(o.phase.Beside())/max(o.elapsed(), 1).Seconds(), 0)
	}
	if l, ok := o.phase.Latencies(); ok {
		r.RoundTrip = result.Whole
		if p.PingPongs() {
			r.RoundTrip = result.Half
		}
		r.MinUS, r.MeanUS, r.MaxUS = microseconds(l.Min), microseconds(l.Mean), microseconds(l.Max)
		r.P50US, r.P99US, r.P999US = microseconds(l.P50), microseconds(l.P99), microseconds(l.P999)
	}
	o.addTCP(r)
	return r
}

func (o *outcome) addTCP(r *result.Result) {
	if len(o.rtts) > 0 {
		slices.Sort(o.rtts)
		r.RTTUS, r.Retransmits = microseconds(o.rtts[len(o.rtts)/2]), new(float64(o.retransmits))
	}
	if o.serverRetransmits != nil {
		r.ServerRetransmits = new(float64(*o.serverRetransmits))
	}
}

// shortOfCPU names the sides of a spinning run that had to share their CPUs, if any did.
func shortOfCPU(r *result.Result, o outcome) error {
	var sides []string
	add := func(side, name string, usage meter.Usage) {
		if share := usage.Shortage(int(r.Domains)); share > 0 {
			sides = append(sides, fmt.Sprintf("the %s on %q had none for %.0f%% of the time", side, name, 100*share))
		}
	}
	add("client", r.ClientHost, o.client)
	add("server", r.ServerHost, o.server)
	if len(sides) == 0 {
		return nil
	}
	return fmt.Errorf("%s; give each side a free CPU for each domain, or use --wait sleep", strings.Join(sides, ", and "))
}

// serverHost is the name that the server gives. An older one gives none, and goes by the one that was dialled.
func (c *client) serverHost(address string) string {
	dialled, _, _ := net.SplitHostPort(address) // the dial has checked it
	return cmp.Or(c.welcome.Host, dialled)
}

func microseconds(d time.Duration) *float64 { return new(float64(d) / float64(time.Microsecond)) }

func rounded(figure float64, decimals int) *float64 {
	scale := math.Pow10(decimals)
	return new(math.Round(figure*scale) / scale)
}
