package fabric

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/internal/progress"
	"github.com/ringfab/ringfab/op"
)

const (
	logBacklog = 1024
	// Each cause of a refusal is logged once in refusalPeriod, and at most maxRefusalCauses of them.
	refusalPeriod    = 10 * time.Second
	maxRefusalCauses = 8
)

// logger hands records to the program's handler on a goroutine of its own, since
// no code of the program's may run under the domain's lock.
type logger struct {
	records chan logRecord // nil if nobody listens
	done    chan struct{}
	dropped int

	clock      progress.Clock
	refusals   uint64
	periodEnds time.Time
	logged     []string // the causes of this period
}

type logRecord struct {
	slog.Record
	// ending is why a connection ended, if the record is about that. It may wrap an error of the program's.
	ending error
}

func newLogger(to *slog.Logger, clock progress.Clock) *logger {
	if to == nil {
		return &logger{}
	}
	l := &logger{records: make(chan logRecord, logBacklog), done: make(chan struct{}), clock: clock}
	go func() {
		defer close(l.done)
		for record := range l.records {
			if errors.Is(record.ending, op.ErrShutdown) || errors.Is(record.ending, op.ErrClosed) {
				record.Level = slog.LevelDebug
			}
			if to.Enabled(context.Background(), record.Level) {
				_ = to.Handler().Handle(context.Background(), record.Record) // as slog.Logger does
			}
		}
	}()
	return l
}

func (l *logger) add(level slog.Level, message string, attrs ...slog.Attr) {
	l.send(level, message, nil, attrs...)
}

// send never waits for a slow handler. The next record says how many were dropped.
func (l *logger) send(level slog.Level, message string, ending error, attrs ...slog.Attr) {
	if l.records == nil {
		return
	}
	record := slog.NewRecord(time.Now(), level, "ringfab: "+message, 0)
	record.AddAttrs(attrs...)
	if l.dropped > 0 {
		record.AddAttrs(slog.Int("records_dropped", l.dropped))
	}
	select {
	case l.records <- logRecord{record, ending}:
		l.dropped = 0
	default:
		l.dropped++
	}
}

func (l *logger) close() {
	if l.records != nil {
		close(l.records)
		<-l.done
	}
}

func (l *logger) Established(c *conn.Conn) {
	l.add(slog.LevelDebug, "connected", slog.Any("local", c.Local), slog.Any("peer", c.Remote))
}

func (l *logger) Ended(peer netip.AddrPort, cause error) {
	l.send(slog.LevelWarn, "connection ended", cause, slog.Any("peer", peer), slog.Any("cause", cause))
}

// Refused limits its rate, since a client of the wrong kind may try thousands of times a second.
func (l *logger) Refused(client netip.AddrPort, cause error) {
	if l.refusals++; l.records == nil {
		return
	}
	if now := l.clock.Now(); !now.Before(l.periodEnds) {
		l.periodEnds, l.logged = now.Add(refusalPeriod), l.logged[:0]
	}
	if text := cause.Error(); len(l.logged) < maxRefusalCauses && !slices.Contains(l.logged, text) {
		l.logged = append(l.logged, text)
		l.add(slog.LevelWarn, "client refused", slog.Any("peer", client), slog.Any("cause", cause), slog.Uint64("refused_so_far", l.refusals))
	}
}

func (l *logger) AcceptFailed(err error) {
	l.add(slog.LevelError, "accept failed", slog.Any("cause", err))
}
