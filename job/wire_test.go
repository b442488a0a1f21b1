//go:build linux

package job

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/job/internal/pmi"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// entry is a line of the golden file.
type entry struct {
	number uint64
	text   string
}

// actor plays one rank of two from the golden file alone. The other is real.
type actor struct {
	*fabric.Endpoint
	t        *testing.T
	ctx      context.Context
	pinned   map[string]entry
	domain   *fabric.Domain
	launcher *pmi.Client

	other  *Job // once joined has given nil
	joined <-chan error
}

func newActor(t *testing.T, rank int) *actor {
	l := newLauncher(t, 2)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	a := &actor{t: t, ctx: ctx, pinned: golden(t), domain: openDomain(t, fabric.Config{}), launcher: l.connect(rank)}
	t.Cleanup(func() { a.launcher.Close() })
	dom := openDomain(t, fabric.Config{})
	a.joined = begin(func() (err error) {
		a.other, err = join(ctx, dom, Config{Interface: "lo"}, l.connect(1-rank))
		return err
	})
	succeed(t, a.launcher.Init(ctx))
	return a
}

func golden(t *testing.T) map[string]entry {
	text, err := os.ReadFile("testdata/wire-v1.golden")
	succeed(t, err)
	all := map[string]entry{}
	for line := range strings.Lines(string(text)) {
		if line[0] != '#' && line[0] != '\n' {
			name, e := "", entry{}
			_, err := fmt.Sscanf(line, "%s %d %q", &name, &e.number, &e.text)
			succeed(t, err)
			all[name] = e
		}
	}
	return all
}

func begin(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func (a *actor) fill(name, address, secret string) string {
	return strings.NewReplacer("ADDRESS", address, "SECRET", secret).Replace(a.pinned[name].text)
}

func (a *actor) send(e entry) {
	a.t.Helper()
	succeed(a.t, a.SendMsg(a.ctx, msg.Send{Bufs: [][]byte{[]byte(e.text)}, Tag: e.number, Tagged: true}))
}

func (a *actor) recv() entry {
	a.t.Helper()
	buf := make([]byte, 1<<20)
	c, err := a.RecvMsg(a.ctx, msg.Recv{Bufs: [][]byte{buf}, Ignore: ^uint64(0), Tagged: true})
	succeed(a.t, err)
	return entry{c.Tag, string(buf[:c.Len])}
}

func (a *actor) say(name string) {
	a.t.Helper()
	a.send(a.pinned[name])
}

func (a *actor) hear(name string) {
	a.t.Helper()
	if got, want := a.recv(), a.pinned[name]; got != want {
		a.t.Fatalf("%s has the tag %d and %q, want %d and %q", name, got.number, got.text, want.number, want.text)
	}
}

// finishJoin checks the addresses that went each way. The real rank's has a port that no file can know.
func (a *actor) finishJoin(rank int, heard entry) {
	a.t.Helper()
	succeed(a.t, <-a.joined)
	a.t.Cleanup(func() { a.other.Close() })
	own, want := a.other.RDM().Addr().String(), a.pinned[fmt.Sprint("address-", 1-rank)]
	if want.text = fmt.Sprintf("%s%c\x00%s", want.text[:4], len(own), own); heard != want {
		a.t.Errorf("its address has the tag %d and %q, want %d and %q", heard.number, heard.text, want.number, want.text)
	}
	if got, _ := a.other.RDM().Lookup(a.other.Peer(rank)); got.String() != "127.0.0.1:7000" {
		a.t.Errorf("our address decodes as %v", got)
	}
}

func (a *actor) beginExchange(value string) <-chan error {
	return begin(func() error {
		values, err := a.other.Exchange(a.ctx, []byte(value))
		if got := fmt.Sprintf("%s", values); err == nil && got != "[zero one]" {
			return fmt.Errorf("the values decode as %s", got)
		}
		return err
	})
}

func TestWhatAChildSaysIsFixed(t *testing.T) {
	a := newActor(t, 0)
	listener, err := a.domain.Listen("127.0.0.1:0", fabric.ListenConfig{})
	succeed(t, err)
	succeed(t, a.launcher.Put(a.ctx, a.pinned["key"].text, a.fill("card", listener.Addr().String(), "sesame")), a.launcher.Barrier(a.ctx))
	request, err := listener.NextRequest(a.ctx)
	if succeed(t, err); string(request.Data()) != a.fill("dial", "", "sesame") {
		t.Errorf("it dials with %q", request.Data())
	}
	a.Endpoint, err = request.Accept(a.ctx, nil, fabric.EndpointConfig{})
	succeed(t, err)
	a.hear("adopt")
	succeed(t, a.launcher.Barrier(a.ctx))
	address := a.recv()
	a.send(entry{a.pinned["address-0"].number, a.pinned["address-0"].text + address.text})
	a.hear("barrier")
	a.say("barrier")
	a.finishJoin(0, address)

	done := a.beginExchange("one")
	a.hear("value-1")
	a.say("values")
	succeed(t, <-done)

	done = begin(func() error { return a.other.Barrier(a.ctx) })
	a.hear("barrier")
	a.say("failure")
	fail(t, op.ErrReset, a.pinned["failure"].text, <-done)
	a.hear("failure") // it is passed on as it came
}

func TestWhatAParentSaysIsFixed(t *testing.T) {
	a := newActor(t, 1)
	succeed(t, a.launcher.Barrier(a.ctx))
	card, err := a.launcher.Get(a.ctx, a.pinned["key"].text)
	succeed(t, err)
	address, secret, _ := strings.Cut(card, ",")
	if card != a.fill("card", address, secret) {
		t.Fatalf("its card is %q", card)
	}
	a.Endpoint, err = a.domain.Dial(a.ctx, address, fabric.EndpointConfig{Data: []byte(a.fill("dial", "", secret))})
	succeed(t, err)
	a.say("adopt")
	succeed(t, a.Flush(a.ctx), a.launcher.Barrier(a.ctx))
	a.say("address-1")
	addresses := a.recv()
	addresses.text = strings.Replace(addresses.text, a.pinned["address-1"].text, "", 1)
	a.say("barrier")
	a.hear("barrier")
	a.finishJoin(1, addresses)

	done := a.beginExchange("zero")
	a.say("value-1")
	a.hear("values")
	succeed(t, <-done)

	// Two ranks have too few bytes for a second chunk, so this goes to the link itself.
	child, full := a.other.tree.children[0], strings.Repeat("x", int(a.pinned["chunk"].number))
	succeed(t, child.send(a.ctx, exchange, []byte(full)))
	first, last := a.recv(), a.recv()
	if first.text != full || last.text != "" {
		t.Errorf("a full chunk leaves as %d and %d bytes", len(first.text), len(last.text))
	}
	a.send(first)
	a.send(entry{first.number, "y"})
	if got, err := child.recv(a.ctx, exchange, nil, 1<<20); string(got) != full+"y" || err != nil {
		t.Errorf("two chunks arrive as %d bytes, error %v", len(got), err)
	}

	done = begin(func() error { return a.other.Shutdown(a.ctx) })
	a.say("shutdown")
	a.hear("shutdown")
	succeed(t, a.Shutdown(a.ctx), <-done)
}
