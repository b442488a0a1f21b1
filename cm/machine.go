package cm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// otherProtocol is a likely reason for a handshake that gets no answer.
const otherProtocol = "of another protocol, such as libfabric's sockets provider"

type state uint8

const (
	unborn     state = iota
	dialing          // TCP is connecting
	requesting       // the client waits for the answer
	confirming       // the server waits for the client's Confirm
	open             // the only state in which the connection counts as made
	settling         // no new operations; those accepted are finishing
	parting          // our Goodbye is out; we serve the peer until its Goodbye and Farewell
	closing          // our FIN is out; we wait for the peer's
	closed
)

// transitions lists the ways forward. Every state can also become closed.
var transitions = [closed + 1][]state{
	unborn:     {dialing, confirming, open},
	dialing:    {requesting},
	requesting: {open},
	confirming: {open, settling},
	open:       {settling},
	settling:   {parting, closing}, // a stock peer knows no Goodbye
	parting:    {closing},
}

func (s state) canBecome(to state) bool {
	return (to == closed && s != closed) || slices.Contains(transitions[s], to)
}

type machine struct {
	*policy
	host                  life.Host
	window, announcements uint32
	state                 state
	err                   error // why Confirm is refused

	extended     bool
	owesConfirm  bool
	wantsConfirm bool
	peerIsDone   bool // its Goodbye has come
	heard        bool // its Farewell has come, and so has every reply that it owed us
	longData     bool
	introduce    bool // we ask for an Introduction, which has not come

	upkeep     bool
	drain      drainState
	peerDrains bool
}

// drainState is how far we have got with asking the peer to send no more.
type drainState uint8

const (
	undrained drainState = iota
	draining
	drained
)

func (p *policy) NewMachine(h life.Host, window int, announcements uint32) life.Machine {
	return &machine{policy: p, host: h, window: uint32(window), announcements: announcements}
}

func (m *machine) become(to state) {
	if !m.state.canBecome(to) {
		panic(fmt.Sprintf("cm: state %d cannot become %d", m.state, to))
	}
	m.state = to
}

func (m *machine) Dial(introduce bool) {
	m.become(dialing)
	m.introduce = introduce && m.offered != 0
	m.host.SetTimer(m.options.ConnectTimeout)
}

func (m *machine) Connected(data []byte, context uint16) {
	m.become(requesting)
	m.longData = len(data) > MaxStockData
	m.request(data, context)
}

func (m *machine) request(data []byte, context uint16) {
	request := wire.Control{Type: wire.Request, Features: m.offered, Window: m.window, Announcements: m.announcements, Context: context, Data: data}
	if m.introduce {
		request.Features |= wire.FeatureIntroduce
	}
	m.host.SendControl(&request)
}

func (m *machine) Answered(answer *wire.Control) {
	if answer.Type == wire.Introduction && m.introduce {
		m.introduce = false
		if data := m.host.Introduced(answer.Data); data != nil {
			m.request(data, 0) // it has reached its context
		}
		return
	}
	err := m.judge(answer)
	if err == nil {
		err = m.host.Answered(answer.Data)
	}
	if err != nil {
		m.host.Abort(err)
		return
	}
	m.owesConfirm = answer.Features&wire.FeatureConfirm != 0 && m.offered != 0
	answer.Features &= m.offered
	m.start(answer)
	if !m.options.ManualConfirm {
		m.confirm()
	}
	m.establish()
}

// judge returns why an answer ends the attempt, if it does.
func (m *machine) judge(answer *wire.Control) error {
	switch missing := m.missing(answer.Features); {
	case m.state != requesting || answer.Type == wire.Request || answer.Type == wire.Introduction:
		return fmt.Errorf("%w: the server sent a handshake message of type %d", op.ErrProtocol, answer.Type)
	case answer.Type == wire.Nack && answer.Reason == wire.NotOffered:
		return fmt.Errorf("%w: the server cannot serve a client that has %v", op.ErrNotOffered, Caps(m.offered)&allCaps)
	case answer.Type == wire.Nack && answer.Reason == wire.Expired:
		return fmt.Errorf("%w: the server's program did not answer the request", op.ErrTimedOut)
	case answer.Type == wire.Nack && answer.Reason == wire.Closing:
		return fmt.Errorf("%w: the server is draining or shutting down", op.ErrRejected)
	case answer.Type == wire.Nack && answer.Reason == wire.Mistrusted:
		return fmt.Errorf("%w: the server refuses this end: %w", op.ErrTLS, errOneIdentity)
	case answer.Type == wire.Nack && answer.Reason == wire.NoContext:
		return fmt.Errorf("%w: the server has no such context", op.ErrNotOffered)
	case answer.Type == wire.Nack:
		return &RejectedError{Data: bytes.Clone(answer.Data)}
	case missing != 0:
		return fmt.Errorf("%w: the server lacks %v", op.ErrNotOffered, missing)
	case answer.Features != 0 && answer.Window < life.MinWindow:
		return fmt.Errorf("%w: a window of %d bytes", op.ErrProtocol, answer.Window)
	}
	return nil
}

func (m *machine) Accept(request *wire.Control, data []byte) {
	terms := *request
	terms.Features = m.Agree(request)
	response := wire.Control{Type: wire.Response, Features: terms.Features, Window: m.window, Data: data}
	if request.Announcements > 0 {
		response.Announcements = m.announcements
	}
	m.wantsConfirm = m.options.AwaitConfirm && terms.Features != 0
	if m.wantsConfirm {
		response.Features |= wire.FeatureConfirm
	}
	m.host.SendControl(&response)
	m.start(&terms)
	if m.wantsConfirm {
		m.become(confirming)
		m.host.SetTimer(m.options.ConnectTimeout)
	} else {
		m.establish()
	}
}

func (m *machine) start(terms *wire.Control) {
	if m.extended = terms.Features != 0; !m.extended {
		terms.Window, terms.Announcements = 0, 0
	}
	m.upkeep = terms.Features&wire.FeatureUpkeep != 0
	m.host.Start(terms)
}

func (m *machine) establish() {
	m.become(open)
	m.host.SetTimer(0)
	m.host.Established()
}

func (m *machine) Confirm() error {
	if m.err == nil && m.state < confirming {
		return fmt.Errorf("%w: Confirm before the server has accepted", op.ErrInvalid)
	}
	if m.err == nil {
		m.confirm()
	}
	return m.err
}

func (m *machine) confirm() {
	if m.owesConfirm {
		m.owesConfirm = false
		m.host.Notify(wire.Confirm)
	}
}

func (m *machine) Notified(frame wire.Op) error {
	switch {
	case frame == wire.Confirm && m.wantsConfirm:
		if m.wantsConfirm = false; m.state == confirming {
			m.establish()
		}
	case frame == wire.Drain && !m.peerDrains:
		m.peerDrains = true
		m.host.StopSends()
	case frame == wire.Drained && m.drain == draining:
		m.drain = drained
		m.host.Drained()
	case frame == wire.Goodbye && !m.peerIsDone:
		m.peerIsDone = true
		m.host.Notify(wire.Farewell)
		m.Shutdown()
		m.Progressed()
	case frame == wire.Farewell && m.state == parting && !m.heard:
		m.heard = true
		m.Progressed()
	default:
		return fmt.Errorf("%w: frame %d out of turn", op.ErrProtocol, frame)
	}
	return nil
}

func (m *machine) Drain() bool {
	if m.upkeep && m.state == open && m.drain == undrained { // a shutdown stops the peer's sends by itself
		m.drain = draining
		m.host.Notify(wire.Drain)
	}
	return m.upkeep
}

func (m *machine) Parted() bool { return m.state == closing && m.extended }

func (m *machine) Shutdown() {
	switch m.state {
	case unborn, dialing, requesting:
		m.host.Abort(op.ErrShutdown)
	case confirming, open:
		m.become(settling)
		m.err = op.ErrShutdown
		m.host.ShuttingDown()
		m.host.SetTimer(m.options.ShutdownTimeout)
		m.Progressed()
	case settling, parting, closing, closed:
	}
}

func (m *machine) Progressed() {
	settled := m.state == settling && m.host.Settled()
	if settled && m.extended {
		m.become(parting)
		m.host.Notify(wire.Goodbye)
	}
	if (settled && !m.extended) || (m.state == parting && m.peerIsDone && m.heard) {
		m.become(closing)
		m.host.CloseWrite()
	}
}

func (m *machine) Expired() {
	switch {
	case m.state == requesting:
		m.host.Abort(fmt.Errorf("%w: no handshake within %v: the server's host took the connection, so its program is stopped, busy or %s",
			op.ErrTimedOut, m.options.ConnectTimeout, otherProtocol))
	case m.state < open:
		m.host.Abort(fmt.Errorf("%w: no handshake within %v", op.ErrTimedOut, m.options.ConnectTimeout))
	default:
		m.host.Abort(fmt.Errorf("%w: no shutdown within %v", op.ErrTimedOut, m.options.ShutdownTimeout))
	}
}

func (m *machine) Ended(cause error, cutShort bool) error {
	hungUp := errors.Is(cause, io.EOF)
	gone := hungUp || errors.Is(cause, op.ErrReset)
	switch {
	case errors.Is(cause, life.ErrCut), errors.Is(cause, life.ErrNoHello):
	case m.state == requesting && m.longData && gone:
		cause = fmt.Errorf("%w: the server hung up on more than %d bytes of private data, as libfabric does", op.ErrNotOffered, MaxStockData)
	case m.state == requesting && gone:
		if hungUp {
			cause = op.ErrReset
		}
		cause = fmt.Errorf("%w: the server hung up during the handshake: it has closed, or is %s", cause, otherProtocol)
	case m.Parted() && gone:
		cause = op.ErrShutdown // both sides have all that matters
	case !hungUp:
	case m.state < open:
		cause = fmt.Errorf("%w: the peer hung up during the handshake", op.ErrReset)
	case cutShort:
		cause = fmt.Errorf("%w: the peer hung up while frames were under way", op.ErrReset)
	case m.extended:
		cause = fmt.Errorf("%w: the peer closed without a shutdown", op.ErrReset)
	default:
		cause = op.ErrShutdown // libfabric's shutdown is a bare FIN
	}
	m.Aborted(cause)
	return cause
}

func (m *machine) Aborted(cause error) {
	m.become(closed)
	m.err = cause
	m.host.SetTimer(0)
}
