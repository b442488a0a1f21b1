package cm_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/op"
)

// recorder is a host that only notes what the machine asks of it.
type recorder struct {
	life.Machine
	did               []string
	pending, settling bool
	cause             error
}

func (r *recorder) note(what string)            { r.did = append(r.did, what) }
func (r *recorder) SendControl(c *wire.Control) { r.note(fmt.Sprint("control", c.Type)) }
func (r *recorder) Start(*wire.Control)         {}
func (r *recorder) Introduced([]byte) []byte    { return []byte("claim") }
func (r *recorder) Answered([]byte) error       { return nil }
func (r *recorder) StopSends()                  { r.note("stop") }
func (r *recorder) Drained()                    { r.note("drained") }
func (r *recorder) Established()                { r.note("up") }
func (r *recorder) Settled() bool               { return !r.pending }
func (r *recorder) CloseWrite()                 { r.note("FIN") }
func (r *recorder) SetTimer(time.Duration)      {}
func (r *recorder) ShuttingDown()               { r.settling = true }

func (r *recorder) Abort(cause error) {
	r.cause = cause
	r.Aborted(cause)
}

func (r *recorder) Notify(frame wire.Op) {
	r.note(map[wire.Op]string{wire.Confirm: "confirm", wire.Goodbye: "goodbye", wire.Farewell: "farewell", wire.Drain: "drain"}[frame])
}

func (r *recorder) happen(what string) {
	ours := func(t wire.ControlType, extra wire.Features) *wire.Control {
		return &wire.Control{Type: t, Features: wire.FeatureExtended | extra, Window: life.MinWindow}
	}
	notified := func(frame wire.Op) {
		if err := r.Notified(frame); err != nil {
			r.Abort(err)
		}
	}
	map[string]func(){
		"dial":          func() { r.Dial(false); r.Connected(nil, 0) },
		"dial+who":      func() { r.Dial(true); r.Connected(nil, 0) },
		"introduction":  func() { r.Machine.Answered(ours(wire.Introduction, 0)) },
		"accept+upkeep": func() { r.Accept(ours(wire.Request, wire.FeatureUpkeep), nil) },
		"ask-drain":     func() { r.Drain() },
		"drain":         func() { notified(wire.Drain) },
		"drained":       func() { notified(wire.Drained) },
		"answer":        func() { r.Machine.Answered(ours(wire.Response, 0)) },
		"answer+ask":    func() { r.Machine.Answered(ours(wire.Response, wire.FeatureConfirm)) },
		"accept":        func() { r.Accept(ours(wire.Request, 0), nil) },
		"accept-stock":  func() { r.Accept(&wire.Control{}, nil) },
		"post":          func() { r.pending = true },
		"settle":        func() { r.pending = false; r.Progressed() },
		"shutdown":      r.Shutdown,
		"confirm":       func() { notified(wire.Confirm) },
		"goodbye":       func() { notified(wire.Goodbye) },
		"farewell":      func() { notified(wire.Farewell) },
		"expire":        r.Expired,
		"mistrusted":    func() { r.Machine.Answered(&wire.Control{Type: wire.Nack, Reason: wire.Mistrusted}) },
		"EOF":           func() { r.cause = r.Ended(io.EOF, false) },
	}[what]()
}

func TestMachine(t *testing.T) {
	for _, tc := range []struct {
		name, events, want string
		options            cm.Options
		cause              error
	}{
		{name: "our shutdown", events: "dial answer shutdown shutdown farewell goodbye EOF", want: "control0 up goodbye farewell FIN", cause: op.ErrShutdown},
		{name: "their shutdown waits for our operations", events: "accept post goodbye", want: "control1 up farewell"},
		{name: "and for the replies that they owe", events: "accept post goodbye settle", want: "control1 up farewell goodbye"},
		{name: "and then ends", events: "accept post goodbye settle farewell EOF", want: "control1 up farewell goodbye FIN", cause: op.ErrShutdown},
		{name: "a stock peer gets a bare FIN", events: "accept-stock shutdown EOF", want: "control1 up FIN", cause: op.ErrShutdown},
		{name: "a stock peer's FIN is its shutdown", events: "accept-stock EOF", want: "control1 up", cause: op.ErrShutdown},
		{name: "a ringfab peer's bare FIN is not", events: "accept shutdown EOF", want: "control1 up goodbye", cause: op.ErrReset},
		{name: "a refused certificate is a failure of TLS", events: "dial mistrusted", want: "control0", cause: op.ErrTLS},
		{name: "a client confirms when asked", events: "dial answer+ask", want: "control0 confirm up"},
		{name: "a server waits for that", options: cm.Options{AwaitConfirm: true}, events: "accept expire", want: "control1", cause: op.ErrTimedOut},
		{name: "a Confirm that nobody asked for", events: "accept confirm", want: "control1 up", cause: op.ErrProtocol},
		{name: "a second Goodbye", events: "accept post goodbye goodbye", want: "control1 up farewell", cause: op.ErrProtocol},
		{name: "an early shutdown abandons", events: "dial shutdown", want: "control0", cause: op.ErrShutdown},
		{name: "an introduction gets a second request", events: "dial+who introduction answer", want: "control0 control0 up"},
		{name: "a server need not give one", events: "dial+who answer", want: "control0 up"},
		{name: "an introduction that nobody asked for", events: "dial introduction", want: "control0", cause: op.ErrProtocol},
		{name: "a second introduction", events: "dial+who introduction introduction", want: "control0 control0", cause: op.ErrProtocol},
		{name: "our drain", events: "accept+upkeep ask-drain ask-drain drained", want: "control1 up drain drained"},
		{name: "an older peer is not asked", events: "accept ask-drain", want: "control1 up"},
		{name: "nor one that shuts down", events: "accept+upkeep post shutdown ask-drain", want: "control1 up"},
		{name: "their drain comes once", events: "accept+upkeep drain drain", want: "control1 up stop", cause: op.ErrProtocol},
		{name: "a Drained that nobody asked for", events: "accept+upkeep drained", want: "control1 up", cause: op.ErrProtocol},
		{name: "a required capability", options: cm.Options{Require: cm.Tagged}, events: "dial answer", want: "control0", cause: op.ErrNotOffered},
	} {
		t.Run(tc.name, func(t *testing.T) {
			policy, err := cm.NewPolicy(tc.options)
			if err != nil {
				t.Fatal(err)
			}
			r := &recorder{}
			r.Machine = policy.NewMachine(r, life.MinWindow, 0)
			for event := range strings.FieldsSeq(tc.events) {
				r.happen(event)
			}
			if got := strings.Join(r.did, " "); got != tc.want || !errors.Is(r.cause, tc.cause) {
				t.Errorf("did %q and ended with %v, want %q and %v", got, r.cause, tc.want, tc.cause)
			}
		})
	}
}

func TestBadOptions(t *testing.T) {
	for _, options := range []cm.Options{
		{Require: cm.Tagged, Withhold: cm.Extended}, {Require: 1 << 20}, {PeerTimeout: time.Second}, {SendBuffer: -1}, {SYNRetries: 128},
		{Heartbeat: time.Millisecond},
	} {
		if _, err := cm.NewPolicy(options); !errors.Is(err, op.ErrInvalid) {
			t.Errorf("%+v gives %v", options, err)
		}
	}
}
