// Package plan says what one measurement is: its test and its settings, which
// client and server share.
package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ringfab/ringfab/bench/internal/parse"
)

// The values of the settings that are choices.
const (
	AnyEngine, IOUring, Epoll, Net = "any", "io_uring", "epoll", "net"
	Connected, Connectionless      = "msg", "rdm"
	Local, Delivered, Durable      = "local", "delivered", "durable"
	Spin, Sleep                    = "spin", "sleep"
)

// Choices lists, by flag, the values of each setting that is a choice. The
// first is the default.
func Choices() map[string][]string {
	return map[string][]string{
		"engine":   {AnyEngine, IOUring, Epoll, Net},
		"endpoint": {Connected, Connectionless},
		"level":    {Local, Delivered, Durable},
		"wait":     {Spin, Sleep},
	}
}

const (
	maxWindow   = 1 << 14
	maxConns    = 1 << 16
	maxRDMConns = 1 << 10 // each has a listening port of its own
	maxInFlight = 1 << 19
	maxDomains  = 64
)

// Plan is one measurement. Each of its domains has all the connections and buffers that it names.
type Plan struct {
	Test     Test   `json:"test"`
	Size     int64  `json:"size"`
	Window   int    `json:"window"` // operations in flight on each connection
	Conns    int    `json:"conns"`
	Idle     int    `json:"idle"`
	Engine   string `json:"engine"`
	Endpoint string `json:"endpoint"`
	Level    string `json:"level"`
	Wait     string `json:"wait"`
	Both     bool   `json:"both"`
	Verify   bool   `json:"verify"`
	Pin      bool   `json:"pin"`
	Beside   int64  `json:"beside,omitempty"`  // the size of the writes beside a latency test
	Rails    int    `json:"rails,omitempty"`   // of each connection
	Domains  int    `json:"domains,omitempty"` // of each side
	TLS      bool   `json:"-"`                 // a server knows, and does not take a client's word

	// The path of the file is the server's own business.
	File     bool `json:"file,omitempty"`
	Direct   bool `json:"direct,omitempty"`
	Cold     bool `json:"cold,omitempty"`
	Blocking bool `json:"blocking,omitempty"`
}

// WithDefaults fills in the settings that are zero, other than the size.
func (p Plan) WithDefaults() Plan {
	choices := Choices()
	p.Engine = cmp.Or(p.Engine, choices["engine"][0])
	p.Endpoint = cmp.Or(p.Endpoint, choices["endpoint"][0])
	if p.WritesFile() {
		p.Level = cmp.Or(p.Level, Delivered)
	}
	p.Level = cmp.Or(p.Level, choices["level"][0])
	p.Wait = cmp.Or(p.Wait, choices["wait"][0])
	p.Conns, p.Domains = cmp.Or(p.Conns, 1), cmp.Or(p.Domains, 1)
	switch {
	case p.Test.Streams:
		p.Window = cmp.Or(p.Window, p.streamWindow())
	case p.Test.Verb == Call:
		p.Window = cmp.Or(p.Window, 1)
	default:
		p.Window = 1
	}
	return p
}

// streamWindow is wide enough to fill a connection, and narrower where that
// would take much memory.
func (p Plan) streamWindow() int {
	const inFlight, inFlightBytes = 1 << 17, 64 << 20
	window := int64(16)
	if p.Size <= 4<<10 {
		window = 128
	} else if p.Size <= 64<<10 {
		window = 64
	}
	total := min(inFlight, inFlightBytes/max(1, p.Size))
	return int(max(1, min(window, total/int64(max(1, p.Conns)))))
}

// Check reports the first setting that is out of range or at odds with another.
func (p Plan) Check() error {
	return cmp.Or(
		CheckChoice("engine", p.Engine), CheckChoice("endpoint", p.Endpoint),
		CheckChoice("level", p.Level), CheckChoice("wait", p.Wait),
		CheckRange("size", p.Size, 0, parse.MaxSize), CheckRange("window", int64(p.Window), 1, maxWindow),
		CheckRange("conns", int64(p.Conns), 1, maxConns), CheckRange("idle", int64(p.Idle), 0, maxConns),
		CheckRange("domains", int64(p.Domains), 1, maxDomains), p.checkFile(), p.checkCombination(), p.checkBeside(), p.checkRails())
}

func (p Plan) checkCombination() error {
	switch {
	case p.Test.Name == "":
		return errors.New("no test is named")
	case p.InFlight() > maxInFlight:
		return fmt.Errorf(`--conns "%d" times --window "%d" is over %d operations in flight`, p.Conns, p.Window, maxInFlight)
	case p.InFlight()*p.Domains > maxInFlight:
		return fmt.Errorf(`--domains "%d" times --conns and --window is over %d operations in flight`, p.Domains, maxInFlight)
	case p.Test.Verb == Atomic && p.Size != 4 && p.Size != 8:
		return &SizeError{parse.FormatSize(p.Size), "an atomic word has 4 or 8 bytes"}
	case p.Both && !p.Test.Streams:
		return fmt.Errorf("--both needs a bandwidth test, not %q", p.Test.Name)
	case p.Endpoint == Connectionless && p.Conns > maxRDMConns:
		return fmt.Errorf(`--conns "%d": --endpoint rdm takes at most %d`, p.Conns, maxRDMConns)
	case p.Test.UsesRPC() && (p.Pin || p.Idle > 0 || p.Endpoint != Connected || p.Level != Local || p.Beside > 0 || p.Rails > 0):
		return fmt.Errorf("%q has no --beside, --idle, --level, --pin, --rails or --endpoint rdm", p.Test.Name)
	case p.Engine == Net && (p.Both || p.Pin || p.Idle > 0 || p.Endpoint != Connected || p.Level == Delivered && !p.OnFile()):
		return errors.New(`--engine "net" has no --both, --idle, --pin, --endpoint rdm or --level delivered`)
	}
	return nil
}

// SizeError is a size that a plan cannot have. A caller that knows how the
// size was typed may put that into Size.
type SizeError struct{ Size, Why string }

func (e *SizeError) Error() string { return fmt.Sprintf("--size %q: %s", e.Size, e.Why) }

// CheckChoice reports a value that is not among the flag's [Choices].
func CheckChoice(flag, value string) error {
	if choices := Choices()[flag]; !slices.Contains(choices, value) {
		return fmt.Errorf("--%s %q is not one of %s", flag, value, strings.Join(choices, ", "))
	}
	return nil
}

// CheckRange reports a flag's value that is not from least to most.
func CheckRange(flag string, value, least, most int64) error {
	if value < least || value > most {
		return fmt.Errorf(`--%s "%d" is not from %d to %d`, flag, value, least, most)
	}
	return nil
}

// Spins reports whether each domain polls without a pause. In rpc, with --blocking and on a
// file both sides block instead, as a program of goroutines would.
func (p Plan) Spins() bool {
	return p.Wait == Spin && p.Engine != Net && p.Test.Verb != Call && !p.Blocking && !p.OnFile()
}

// InFlight is the number of a domain's operations in flight in one direction.
func (p Plan) InFlight() int { return p.Conns * p.Window }

// Buffers is the number of buffers for each direction. Operations share one
// unless their contents matter or they belong to different goroutines.
func (p Plan) Buffers() int {
	if p.Verify || p.Test.Verb == Call || p.Blocking || p.Engine == Net {
		return p.InFlight()
	}
	return 1
}

// NetBuffer is the size of each of the two buffers of a connection of the net baseline.
func (p Plan) NetBuffer() int {
	const least, most, total = 16 << 10, 256 << 10, 32 << 20
	return min(max(total/p.Conns, least), most)
}

// Memory estimates the bytes that each domain needs, for a plan that passes Check.
func (p Plan) Memory() int64 {
	const perDomain, perConn, perOperation, perGoroutine = 16 << 20, 4 << 10, 1 << 10, 16 << 10
	bytes := perDomain + 2*p.Size*int64(p.Buffers()) + int64(p.Conns+p.Idle)*perConn + int64(p.InFlight())*perOperation
	if p.Beside > 0 {
		bytes += p.Beside + int64(p.Conns)*BesideWindow*perOperation
	}
	if p.Engine == Net {
		bytes += int64(p.Conns*(1+p.lanes())) * (2*int64(p.NetBuffer()) + perGoroutine)
		bytes += int64(p.Conns) * BesideWindow * 2 * p.Beside
	}
	if p.TLS {
		bytes += p.tlsMemory()
	}
	if p.Test.Verb == Call || p.Blocking || p.File && p.Engine == Net {
		bytes += int64(p.InFlight()) * perGoroutine
	}
	return bytes
}

// tlsMemory is for each socket's keys and records, and the baseline's buffers for ciphertext.
func (p Plan) tlsMemory() int64 {
	const perSocket = 64 << 10
	bytes := int64(p.Conns*(1+p.lanes())+p.Idle) * perSocket
	if p.Engine == Net {
		bytes += int64(p.Conns*(1+p.lanes())) * 2 * int64(p.NetBuffer())
	}
	return bytes
}

// Descriptors estimates the open files that each domain needs.
func (p Plan) Descriptors() int64 {
	const perDomain = 8
	perConn := 1 + p.lanes()
	if p.Endpoint == Connectionless {
		perConn++
	}
	return int64(perDomain + perConn*p.Conns + p.Idle)
}

// String names the plan in a log or an error.
func (p Plan) String() string { return p.Test.Name + " " + parse.FormatSize(p.Size) }
