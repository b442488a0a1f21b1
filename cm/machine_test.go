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
	r.note(map[wire.Op]string{wire.Confirm: "confirm", wire.Goodbye: "goodbye", wire.Farewell: "farewell"}[frame])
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
		"dial":         func() { r.Dial(nil); r.Connected() },
		"answer":       func() { r.Answered(ours(wire.Response, 0)) },
		"answer+ask":   func() { r.Answered(ours(wire.Response, wire.FeatureConfirm)) },
		"accept":       func() { r.Accept(ours(wire.Request, 0), nil) },
		"accept-stock": func() { r.Accept(&wire.Control{}, nil) },
		"post":         func() { r.pending = true },
		"settle":       func() { r.pending = false; r.Progressed() },
		"shutdown":     r.Shutdown,
		"confirm":      func() { notified(wire.Confirm) },
		"goodbye":      func() { notified(wire.Goodbye) },
		"farewell":     func() { notified(wire.Farewell) },
		"expire":       r.Expired,
		"EOF":          func() { r.cause = r.Ended(io.EOF, false) },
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
		{name: "a client confirms when asked", events: "dial answer+ask", want: "control0 confirm up"},
		{name: "a server waits for that", options: cm.Options{AwaitConfirm: true}, events: "accept expire", want: "control1", cause: op.ErrTimedOut},
		{name: "a Confirm that nobody asked for", events: "accept confirm", want: "control1 up", cause: op.ErrProtocol},
		{name: "a second Goodbye", events: "accept post goodbye goodbye", want: "control1 up farewell", cause: op.ErrProtocol},
		{name: "an early shutdown abandons", events: "dial shutdown", want: "control0", cause: op.ErrShutdown},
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
	} {
		if _, err := cm.NewPolicy(options); !errors.Is(err, op.ErrInvalid) {
			t.Errorf("%+v gives %v", options, err)
		}
	}
}
