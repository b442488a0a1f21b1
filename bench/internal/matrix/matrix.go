// Package matrix measures every pair of a job's ranks, and finds the slow links.
//
// Each rank runs a server, and all follow the same rounds. A round ends with an
// exchange of its outcomes, which also keeps the next from starting early.
package matrix

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/bench/internal/session"
	"github.com/ringfab/ringfab/job"
)

// outcome is what a rank has to say after a round.
type outcome struct {
	Result      *result.Result `json:",omitempty"`
	Error       string         `json:",omitempty"`
	Interrupted bool           `json:",omitempty"`
}

// ErrInterrupted ends the measurement at every rank, if one was told to stop.
var ErrInterrupted = errors.New("a rank was interrupted")

// Matrix is one rank's part in the measurement.
type Matrix struct {
	Job    *job.Job
	Rounds Rounds

	// Every rank hears of every pair.
	OnResult  result.Writer
	OnFailure func(error)

	servers []server // by rank
	tls     *tls.Config
	failed  map[Pair]bool
}

// Measure makes the run between all pairs, except those that have failed before. If ctx
// ends, the pairs under way give partial results.
func (m *Matrix) Measure(ctx context.Context, run session.Run) error {
	if m.failed == nil {
		m.failed = map[Pair]bool{}
	}
	for round := range m.Rounds(m.Job.Size()) {
		own := m.play(ctx, run, round)
		own.Interrupted = ctx.Err() != nil
		outcomes, err := exchange(context.WithoutCancel(ctx), m.Job, own)
		if err != nil {
			return err
		}
		if err := m.record(round, outcomes); err != nil {
			return err
		}
	}
	return nil
}

// Failed returns the number of pairs that have failed.
func (m *Matrix) Failed() int { return len(m.failed) }

func (m *Matrix) play(ctx context.Context, run session.Run, round []Pair) outcome {
	for _, pair := range round {
		switch {
		case m.failed[pair]:
		case pair.Server == m.Job.Rank() && run.ServerCPU != nil:
			_ = host.PinProcess(*run.ServerCPU, run.Plan.Domains) // the server refuses the run if it cannot have that CPU
		case pair.Client == m.Job.Rank():
			r, err := m.measurePair(ctx, run, pair)
			if ctx.Err() != nil {
				err = nil // the link is not to blame
			}
			return outcome{Result: r, Error: brief(err)}
		}
	}
	return outcome{}
}

func (m *Matrix) measurePair(ctx context.Context, run session.Run, pair Pair) (*result.Result, error) {
	if run.ClientCPU != nil {
		if err := host.PinProcess(*run.ClientCPU, run.Plan.Domains); err != nil {
			return nil, err
		}
	}
	run.Address, run.TLS = m.servers[pair.Server].Address.String(), m.tlsFor(pair.Server)
	return run.Measure(ctx)
}

func (m *Matrix) record(round []Pair, outcomes []outcome) error {
	for _, pair := range round {
		switch o := outcomes[pair.Client]; {
		case o.Error != "":
			m.failed[pair] = true
			m.OnFailure(fmt.Errorf("%s to %s: %s", m.describe(pair.Client), m.describe(pair.Server), o.Error))
		case o.Result != nil:
			o.Result.ClientRank, o.Result.ServerRank = new(int64(pair.Client)), new(int64(pair.Server))
			if err := m.OnResult(o.Result); err != nil {
				return err
			}
		}
	}
	for _, o := range outcomes {
		if o.Interrupted {
			return ErrInterrupted
		}
	}
	return nil
}

func (m *Matrix) describe(rank int) string {
	return describeRank(rank, m.servers[rank].Host, m.servers[rank].Address.Addr().String())
}

// brief fits an error into an exchange, even if JSON escapes every character.
func brief(err error) string {
	if err == nil {
		return ""
	}
	return fmt.Sprintf("%.*s", job.MaxValue/8, err)
}

func exchange[T any](ctx context.Context, j *job.Job, own T) ([]T, error) {
	text, err := json.Marshal(own)
	if err != nil {
		return nil, err
	}
	texts, err := j.Exchange(ctx, text)
	if err != nil {
		return nil, err
	}
	all := make([]T, len(texts))
	for rank, text := range texts {
		if err := json.Unmarshal(text, &all[rank]); err != nil {
			return nil, fmt.Errorf("rank %d is not this ringbench: %w", rank, err)
		}
	}
	return all, nil
}
