package session

import (
	"time"

	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/fabric"
)

// tcpReader returns the kernel's account of each connection that one domain measures.
type tcpReader func() []host.TCP

func tcpOfLinks(links []fabric.Link) tcpReader {
	return func() (accounts []host.TCP) {
		for i := range links {
			accounts = append(accounts, tcpOf(links[i].Health()))
		}
		return accounts
	}
}

// tcpOfDomain is for package rpc, which keeps its endpoints to itself.
func tcpOfDomain(domain *fabric.Domain, except *control) tcpReader {
	return func() (accounts []host.TCP) {
		for _, endpoint := range domain.Endpoints() {
			if endpoint != except.Endpoint {
				accounts = append(accounts, tcpOf(endpoint.Health()))
			}
		}
		return accounts
	}
}

func tcpOf(health fabric.Health) host.TCP {
	return host.TCP{RTT: health.RTT, Retransmits: int64(health.Retransmits)}
}

// start returns a function that gives the connections' RTTs, and their retransmits since now.
func (read tcpReader) start() (since func() (rtts []time.Duration, retransmits int64)) {
	var before int64
	for _, account := range read() {
		before += account.Retransmits
	}
	return func() (rtts []time.Duration, retransmits int64) {
		for _, account := range read() {
			if retransmits += account.Retransmits; account.RTT > 0 {
				rtts = append(rtts, account.RTT)
			}
		}
		return rtts, max(0, retransmits-before) // a rail that has closed takes its count along
	}
}
