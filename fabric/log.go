package fabric

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/ringfab/ringfab/internal/conn"
	"github.com/ringfab/ringfab/op"
)

const logBacklog = 1024

// logger hands records to the program's handler on a goroutine of its own, since
// no code of the program's may run under the domain's lock. A nil logger is silent.
type logger struct {
	records chan logRecord
	done    chan struct{}
	dropped int
}

type logRecord struct {
	slog.Record
	// ending is why a connection ended, if the record is about that. It may wrap an error of the program's.
	ending error
}

func newLogger(to *slog.Logger) *logger {
	if to == nil {
		return nil
	}
	l := &logger{records: make(chan logRecord, logBacklog), done: make(chan struct{})}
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
	if l == nil {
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
	if l != nil {
		close(l.records)
		<-l.done
	}
}

func (l *logger) Established(c *conn.Conn) {
	l.add(slog.LevelDebug, "connected", slog.Any("local", c.Local), slog.Any("peer", c.Remote))
}

func (l *logger) Ended(c *conn.Conn, cause error) {
	l.send(slog.LevelWarn, "connection ended", cause, slog.Any("peer", c.Remote), slog.Any("cause", cause))
}

func (l *logger) AcceptFailed(err error) {
	l.add(slog.LevelError, "accept failed", slog.Any("cause", err))
}
