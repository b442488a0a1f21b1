package fabric

import (
	"errors"
	"fmt"

	"github.com/ringfab/ringfab/internal/engine"
)

// Engine is the way in which a domain reaches the kernel.
type Engine uint8

// The engines.
const (
	AnyEngine Engine = iota // in a Config: io_uring if the system allows it
	IOUring
	Epoll // ordinary non-blocking sockets
)

func (e Engine) String() string {
	switch e {
	case AnyEngine:
		return "any"
	case IOUring:
		return "io_uring"
	case Epoll:
		return "epoll"
	}
	return fmt.Sprintf("engine %d", uint8(e))
}

// DomainInfo says what a domain runs on.
type DomainInfo struct {
	_ struct{}

	Engine   Engine
	Fallback error // why epoll serves although io_uring was wanted; else nil
	Features []Feature
}

// Feature is a speed-up that a domain has or does without.
type Feature struct {
	_ struct{}

	Name    string
	Present bool
	Remedy  string // how to get it, if it is not present
}

// Info describes the domain's engine.
func (d *Domain) Info() DomainInfo {
	d.driver.Lock()
	defer d.driver.Unlock()
	info := d.info
	for _, f := range d.env.Engine.Features() {
		if f.Present {
			f.Remedy = ""
		}
		info.Features = append(info.Features, Feature{Name: f.Name, Present: f.Present, Remedy: f.Remedy})
	}
	return info
}

func openEngine(config Config) (engine.Engine, DomainInfo, error) {
	options := engine.Options{BusyPoll: config.BusyPoll}
	var ringErr error
	switch config.Engine {
	case AnyEngine, IOUring:
		e, err := engine.NewURing(options)
		if err == nil || config.Engine == IOUring {
			return e, DomainInfo{Engine: IOUring}, err
		}
		ringErr = err
	case Epoll:
	default:
		return nil, DomainInfo{}, invalid("%v", config.Engine)
	}
	e, err := engine.NewEpoll(options)
	if err != nil && ringErr != nil && !errors.Is(err, ringErr) {
		err = fmt.Errorf("%w; and as a fallback, %w", ringErr, err)
	}
	return e, DomainInfo{Engine: Epoll, Fallback: ringErr}, err
}
