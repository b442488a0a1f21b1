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
	records chan slog.Record
	done    chan struct{}
	dropped int
}

func newLogger(to *slog.Logger) *logger {
	if to == nil {
		return nil
	}
	l := &logger{records: make(chan slog.Record, logBacklog), done: make(chan struct{})}
	go func() {
		defer close(l.done)
		for record := range l.records {
			if to.Enabled(context.Background(), record.Level) {
				_ = to.Handler().Handle(context.Background(), record) // as slog.Logger does
			}
		}
	}()
	return l
}

// add never waits for a slow handler. The next record says how many were dropped.
func (l *logger) add(level slog.Level, message string, attrs ...slog.Attr) {
	if l == nil {
		return
	}
	record := slog.NewRecord(time.Now(), level, "ringfab: "+message, 0)
	record.AddAttrs(attrs...)
	if l.dropped > 0 {
		record.AddAttrs(slog.Int("records_dropped", l.dropped))
	}
	select {
	case l.records <- record:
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

func (l *logger) established(c *conn.Conn) {
	l.add(slog.LevelDebug, "connected", slog.Any("local", c.Local), slog.Any("peer", c.Remote))
}

func (l *logger) ended(c *conn.Conn, cause error) {
	level := slog.LevelWarn
	if errors.Is(cause, op.ErrShutdown) || errors.Is(cause, op.ErrClosed) {
		level = slog.LevelDebug
	}
	l.add(level, "connection ended", slog.Any("peer", c.Remote), slog.Any("cause", cause))
}

func (l *logger) acceptFailed(err error) {
	l.add(slog.LevelError, "accept failed", slog.Any("cause", err))
}
