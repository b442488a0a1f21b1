package engine_test

import (
	"bytes"
	"io"
	"slices"
	"syscall"
	"testing"

	"github.com/ringfab/ringfab/internal/engine"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

// memory is where a transfer's buffers lie, which decides its system call or opcode.
type memory struct{ out, in []byte }

// eachMemory is eachEngine for each kind of memory.
func eachMemory(t *testing.T, test func(t *testing.T, r *rig, m memory)) {
	const size = 256 << 10
	for _, kind := range []string{"heap", "staging", "pinned"} {
		t.Run(kind, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, r *rig) {
				both := make([]byte, 2*size)
				out, in := both, both[size:]
				switch kind {
				case "staging":
					out, in = r.Staging()
				case "pinned":
					r.pin(both)
				}
				copy(out, pattern(size))
				test(t, r, memory{out[:size], in[:size]})
			})
		})
	}
}

// pin pins p until the test ends, if the engine can.
func (r *rig) pin(p []byte) {
	if unpin := r.Pin(p); unpin != nil {
		r.t.Cleanup(unpin)
	}
}

func TestRunNeverBlocks(t *testing.T) {
	eachMemory(t, func(t *testing.T, r *rig, m memory) {
		s, _ := r.connect()
		for _, bufs := range [][][]byte{{m.in[:1]}, {m.in}, {m.in[:1], m.in[1:]}} {
			wantResult(t, r.recv(s, bufs...), 0, false)
		}
		for _, bufs := range [][][]byte{{m.out[:1]}, {m.out}, {m.out[:1], m.out[1:]}} {
			eventually(t, "a send would block", func() bool {
				r.fill(s)
				got := r.send(s, bufs...)
				check(t, got.Err)
				return got.N == 0 && !got.Full
			})
		}
	})
}

func TestKernelKeepsNoBufferAfterRun(t *testing.T) {
	eachMemory(t, func(t *testing.T, r *rig, m memory) {
		s, p := r.connect()
		clear(m.in)
		wantResult(t, r.recv(s, m.in), 0, false)
		r.deliver(p, s, "late")
		if r.pass(); m.in[0] != 0 {
			t.Fatal("a receive that moved nothing was filled later")
		}
		r.expectText(s, "late")

		got := r.send(s, m.out)
		if got.N == 0 || got.Full != (got.N == len(m.out)) || got.Err != nil {
			t.Fatalf("got N %d of %d, Full %t and error %v", got.N, len(m.out), got.Full, got.Err)
		}
		sent := bytes.Clone(m.out[:got.N])
		clear(m.out)
		r.CloseWrite(s)
		p.expect(sent)
		p.expectEOF()
	})
}

func TestCountAndFull(t *testing.T) {
	eachMemory(t, func(t *testing.T, r *rig, m memory) {
		s, p := r.connect()
		for _, n := range []int{1, 100, 10 << 10} {
			wantResult(t, r.send(s, m.out[:n]), n, true)
			p.expect(m.out[:n])

			text := m.out[:3*n]
			r.deliver(p, s, string(text))
			wantResult(t, r.recv(s, m.in[:n]), n, true)
			wantResult(t, r.recv(s, m.in[n:2*n]), n, true)
			wantResult(t, r.recv(s, m.in[2*n:]), n, false)
			if !bytes.Equal(m.in[:3*n], text) {
				t.Fatalf("three receives of %d bytes got others than were sent", n)
			}
		}
	})
}

func TestEOFFollowsTheLastByte(t *testing.T) {
	eachMemory(t, func(t *testing.T, r *rig, m memory) {
		s, p := r.connect()
		r.deliver(p, s, "last")
		check(t, p.CloseWrite())
		r.ask(s, engine.HungUp)
		wantResult(t, r.recv(s, m.in), 4, false)
		r.ask(s, engine.Readable) // the short receive has not hidden the end
		for _, bufs := range [][][]byte{{m.in}, {m.in[:1], m.in[1:]}} {
			if got := r.recv(s, bufs...); got.N != 0 || got.Full || got.Err != io.EOF { //nolint:errorlint // EOF is never wrapped
				t.Fatalf("got N %d, Full %t and error %v, want EOF", got.N, got.Full, got.Err)
			}
		}
		wantResult(t, r.send(s, m.out[:4]), 4, true)
		p.expect(m.out[:4])
	})
}

func TestResetFailsTransfers(t *testing.T) {
	eachMemory(t, func(t *testing.T, r *rig, m memory) {
		s, p := r.connect()
		p.reset()
		r.ask(s, engine.Readable)
		wantErr(t, r.recv(s, m.in).Err, op.ErrReset, syscall.ECONNRESET)
		wantErr(t, r.send(s, m.out).Err, op.ErrReset)
		wantErr(t, r.send(s, m.out[:1], m.out[1:]).Err, op.ErrReset)
		if err := r.Health(s).Err; err != nil {
			t.Fatalf("Health repeats %v, which a transfer has reported", err)
		}
	})
}

// moveAll allows for an engine that attempts only a prefix of the buffers.
func moveAll(t *testing.T, s *engine.Socket, move func(*engine.Socket, ...[]byte) engine.Transfer, bufs [][]byte) {
	t.Helper()
	for len(bufs) > 0 {
		got := move(s, bufs...)
		if got.N == 0 || !got.Full || got.Err != nil {
			t.Fatalf("got N %d, Full %t and error %v, want all that was attempted", got.N, got.Full, got.Err)
		}
		for n := got.N; n > 0; bufs = bufs[1:] {
			if n -= len(bufs[0]); n < 0 {
				t.Fatalf("a full transfer of %d bytes ended inside a buffer", got.N)
			}
		}
	}
}

func TestSeveralBuffers(t *testing.T) {
	// Backwards and with gaps, so that no two can pass for one.
	scatter := func(p []byte, count int) (bufs [][]byte) {
		for i := range count {
			bufs = append(bufs, p[(count-i)*128:][:i+1])
		}
		return bufs
	}
	eachMemory(t, func(t *testing.T, r *rig, m memory) {
		s, p := r.connect()
		for _, count := range []int{2, engine.MaxBufs} {
			out, in := scatter(m.out, count), scatter(m.in, count)
			out[1], in[0] = []byte("mixed"), make([]byte, 4)
			want := slices.Concat(out...)
			moveAll(t, s, r.send, out)
			p.expect(want)
			r.deliver(p, s, string(want))
			if moveAll(t, s, r.recv, in); !bytes.Equal(slices.Concat(in...), want) {
				t.Fatalf("%d buffers were filled with other bytes than were sent", count)
			}
		}
	})
}

func TestFullBatchKeepsResultsApart(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		var batch []engine.Transfer
		var peers []peer
		text := pattern(engine.MaxBatch)
		for n := 2; len(batch) < engine.MaxBatch; n++ {
			s, p := r.connect()
			r.deliver(p, s, string(text[:n]))
			peers = append(peers, p)
			batch = append(batch,
				engine.Transfer{Socket: s, Bufs: [][]byte{text[:n+1]}, Send: true},
				engine.Transfer{Socket: s, Bufs: [][]byte{make([]byte, len(text)), make([]byte, 1)}})
		}
		r.run(batch...)
		for i, p := range peers {
			n, send, recv := i+2, batch[2*i], batch[2*i+1]
			wantResult(t, send, n+1, true)
			p.expect(text[:n+1])
			if wantResult(t, recv, n, false); !bytes.Equal(recv.Bufs[0][:n], text[:n]) {
				t.Fatalf("socket %d got other bytes than were sent", i)
			}
		}
	})
}

func TestStagingHalvesAreApart(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		out, in := r.Staging()
		want := pattern(len(in))
		copy(in, want)
		clear(out[:cap(out)])
		if _, again := r.Staging(); len(out) == 0 || len(in) == 0 || !bytes.Equal(again, want) {
			t.Fatalf("%d bytes for sending do not leave the %d for receiving alone", len(out), len(in))
		}
	})
}

func (r *rig) hasZeroCopy() bool {
	return slices.ContainsFunc(r.Features(), func(f engine.Feature) bool { return f.Name == "zero-copy sends" && f.Present })
}

func TestOnlyPinnedMemoryCanBeLent(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		buf := make([]byte, 64<<10)
		half := buf[:len(buf)/2]
		unpin := r.Pin(half)
		if want := unpin != nil && r.hasZeroCopy(); r.CanLend(half) != want || r.CanLend(half[1:9]) != want {
			t.Errorf("CanLend of pinned memory is not %t", want)
		}
		if r.CanLend(buf) || r.CanLend(buf[len(half):]) {
			t.Error("memory beyond the pin can be lent")
		}
		if unpin != nil {
			unpin()
		}
		if r.CanLend(half) {
			t.Error("memory can be lent after unpin")
		}
	})
}

// withZeroCopy runs a test on the engine that can lend, with more pinned memory
// than a peer takes without reading.
func withZeroCopy(t *testing.T, test func(r *rig, pinned []byte)) {
	testenv.CheckLeaks(t)
	r, pinned := newRig(t, engine.NewURing), pattern(1<<20)
	if r.pin(pinned); !r.CanLend(pinned) {
		t.Skip("this kernel does not pin memory for zero-copy sends")
	}
	test(r, pinned)
}

// lend returns the part of p that s took. A Released event is due for it.
func (r *rig) lend(s *engine.Socket, p []byte) []byte {
	r.t.Helper()
	got := r.run(engine.Transfer{Socket: s, Bufs: [][]byte{p}, Send: true, ZeroCopy: true})[0]
	if !r.hasZeroCopy() { // some say so only when it is tried
		r.t.Skip("this kernel refuses zero-copy sends")
	}
	if got.N == 0 || !got.Lent || got.Err != nil {
		r.t.Fatalf("got N %d, Lent %t and error %v, want a loan", got.N, got.Lent, got.Err)
	}
	return p[:got.N]
}

// lendStuck makes a loan that lasts until the peer reads, and returns all that was sent.
func (r *rig) lendStuck(s *engine.Socket, p []byte) []byte {
	r.t.Helper()
	ahead := r.fill(s)
	check(r.t, r.Tune(s, engine.Tuning{SendBuffer: 4 * smallBuffer}))
	sent := slices.Concat(ahead, r.lend(s, p))
	r.expectQuiet()
	return sent
}

func TestEachLoanIsReleasedOnce(t *testing.T) {
	withZeroCopy(t, func(r *rig, pinned []byte) {
		s, p := r.connect()
		const loans, size = 3, 4 << 10
		for i := range loans {
			r.lend(s, pinned[i*size:][:size])
		}
		p.expect(pinned[:loans*size])
		for range loans {
			if !r.await(s, engine.Released).Copied {
				t.Fatal("a send on loopback was not reported as copied")
			}
		}
		r.expectQuiet()
	})
}

func TestCloseSocketResetsAndReleases(t *testing.T) {
	withZeroCopy(t, func(r *rig, pinned []byte) {
		s, p := r.connect()
		r.lendStuck(s, pinned)
		r.Arm(s, engine.HungUp)
		r.CloseSocket(s)
		r.await(s, engine.Released)
		_, err := io.Copy(io.Discard, p)
		wantErr(t, err, syscall.ECONNRESET)
	})
}
