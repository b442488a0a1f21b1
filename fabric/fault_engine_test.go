package fabric_test

import (
	"io"
	"net/netip"
	"os"
	"time"

	"github.com/ringfab/ringfab/internal/disk"
	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/testlink"
)

var scriptedLocal, scriptedRemote = netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("127.0.0.1:2")

// scriptedEngine has one connection and no kernel, so a fuzzer's input always
// runs the same way. It serves a manual domain in which nobody waits.
type scriptedEngine struct {
	engine.Engine // nil: the rest is not called

	inbound, outbound []byte
	readLimit         int  // per transfer
	writeRoom         int  // until the test gives more
	peerClosed        bool // after inbound
	closed            bool

	connection *engine.Socket
	armed      []engine.Event
	staging    []byte
	device     scriptedDevice
}

// scriptedDevice ends its youngest job at every fifth look. Each of its files has the same bytes.
type scriptedDevice struct {
	testlink.Device
	bytes [20000]byte
	file  *testlink.File
	looks int
}

func (d *scriptedDevice) Ready() bool { return len(d.Running) > 0 }

func (d *scriptedDevice) Reap(over []*disk.Job) []*disk.Job {
	if d.looks++; d.looks%5 == 0 && d.Ready() {
		d.Finish(len(d.Running)-1, nil)
	}
	return d.Device.Reap(over)
}

func (e *scriptedEngine) OpenDevice() (disk.Device, error) { return &e.device, nil }

func (e *scriptedEngine) Inspect(*os.File) (*disk.File, error) {
	d := &e.device
	if d.file == nil {
		d.file = d.NewFile(d.bytes[:], 0)
	}
	return d.file.File, nil
}

func newScriptedEngine() *scriptedEngine {
	return &scriptedEngine{readLimit: 1 << 20, writeRoom: 1 << 20, staging: make([]byte, 64<<10)}
}

func (e *scriptedEngine) Dial(_, _ netip.AddrPort, _ engine.Tuning) (*engine.Socket, error) {
	e.Arm(e.Adopt(0), engine.Connected)
	return e.connection, nil
}

func (e *scriptedEngine) Listen(netip.AddrPort, engine.Tuning) (*engine.Socket, error) {
	return &engine.Socket{}, nil
}

func (e *scriptedEngine) Adopt(int) *engine.Socket {
	e.connection = &engine.Socket{}
	return e.connection
}

func (e *scriptedEngine) Detach(s *engine.Socket) int {
	s.Owner = nil
	return 0
}

func (e *scriptedEngine) CloseSocket(s *engine.Socket) {
	s.Owner, e.closed = nil, e.closed || s == e.connection
}

func (e *scriptedEngine) Arm(s *engine.Socket, kind engine.Kind) {
	e.armed = append(e.armed, engine.Event{Socket: s, Kind: kind})
}

func (e *scriptedEngine) Accept(s *engine.Socket, _ int) { e.Arm(s, engine.Accepted) }

func (e *scriptedEngine) Run(transfers []engine.Transfer) (events []engine.Event) {
	for i := range transfers {
		e.transfer(&transfers[i])
	}
	happened := [...]bool{
		engine.Readable: len(e.inbound) > 0 || e.peerClosed, engine.Writable: e.writeRoom > 0,
		engine.HungUp: e.peerClosed, engine.Connected: true, engine.Accepted: e.connection == nil,
	}
	waiting := e.armed[:0]
	for _, event := range e.armed {
		if happened[event.Kind] {
			events = append(events, event)
		} else {
			waiting = append(waiting, event)
		}
	}
	e.armed = waiting
	return events
}

func (e *scriptedEngine) transfer(t *engine.Transfer) {
	attempted := 0
	for _, p := range t.Bufs {
		var n int
		if t.Send {
			n = min(len(p), e.writeRoom)
			e.outbound, e.writeRoom = append(e.outbound, p[:n]...), e.writeRoom-n
		} else {
			n = copy(p[:min(len(p), e.readLimit-t.N)], e.inbound)
			e.inbound = e.inbound[n:]
		}
		t.N, attempted = t.N+n, attempted+len(p)
	}
	// A limit on reads stands for a kernel that attempts less, so more may be there.
	if t.Full = t.N == attempted || (!t.Send && t.N == e.readLimit); t.N == 0 && !t.Send && e.peerClosed {
		t.Err = io.EOF
	}
}

func (e *scriptedEngine) Health(*engine.Socket) engine.Health {
	return engine.Health{Unread: len(e.inbound)}
}

func (e *scriptedEngine) Staging() (out, in []byte) {
	half := len(e.staging) / 2
	return e.staging[:half:half], e.staging[half:]
}

func (*scriptedEngine) Addrs(*engine.Socket) (local, peer netip.AddrPort) {
	return scriptedLocal, scriptedRemote
}

func (*scriptedEngine) Tune(*engine.Socket, engine.Tuning) error { return nil }
func (*scriptedEngine) ProbeEvery(*engine.Socket, time.Duration) {}
func (*scriptedEngine) Poll(bool) []engine.Event                 { return nil }
func (*scriptedEngine) YieldToNetpoller()                        {}
func (*scriptedEngine) CloseWrite(*engine.Socket)                {}
func (*scriptedEngine) CanLend([]byte) bool                      { return false }
func (*scriptedEngine) Pending() bool                            { return false }
func (*scriptedEngine) Syscalls() uint64                         { return 0 }
func (*scriptedEngine) Close() error                             { return nil }
