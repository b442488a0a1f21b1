package fabric_test

// checkConservation holds in a drained world: nothing that is counted has leaked.
func (w *simWorld) checkConservation() {
	for _, n := range w.nodes {
		s := n.domain.Stats()
		w.require(n.sendCQ.Reserved() == s.SendsPending && n.recvCQ.Reserved() == s.RecvsPosted,
			"the %s has %d and %d CQ slots taken for %+v", n.name, n.sendCQ.Reserved(), n.recvCQ.Reserved(), s)
		w.require(s.Connections > 0 || s.ReadAheadBytes == 0, "the %s has %d bytes read ahead", n.name, s.ReadAheadBytes)
	}
	for _, e := range w.ends {
		w.require(e.Audit() == nil, "%s: %v", e.name, e.Audit())
		if w.Stock || e.shuttingDown || e.socket.closed || e.other.socket.closed {
			continue
		}
		spent, _ := e.Credit()
		_, counted := e.other.Credit()
		w.require(spent == counted, "%s has spent %d of credit, but its peer counts %d", e.name, spent, counted)
	}
}

// checkRecords holds once everything is closed.
func (w *simWorld) checkRecords() {
	for _, n := range w.nodes {
		_, out := n.domain.Records()
		w.require(out == 0, "%d records of the %s never came back", out, n.name)
		w.require(n.sendCQ.Reserved()+n.recvCQ.Reserved() == 0, "the %s has CQ slots taken", n.name)
	}
	w.require(w.clock.Pending() == 0, "%d timers are left", w.clock.Pending())
}
