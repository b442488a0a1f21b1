//go:build linux

package pmi

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/op"
)

// inherit sets the environment as a launcher would, and returns the launcher's end of the socket.
func inherit(t *testing.T) (launcher *os.File, fd int) {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	launcher = os.NewFile(uintptr(pair[0]), "launcher")
	t.Cleanup(func() {
		unix.Close(pair[1])
		launcher.Close()
	})
	setenv(t, "PMI_RANK=2 PMI_SIZE=3 PMI_FD="+strconv.Itoa(pair[1]))
	return launcher, pair[1]
}

// setenv leaves the given variables as the only signs of a launcher.
func setenv(t *testing.T, assignments string) {
	t.Setenv("PMI_FD", "")
	for _, sign := range otherLaunchers {
		t.Setenv(sign.variable, "")
	}
	for assignment := range strings.FieldsSeq(assignments) {
		name, value, _ := strings.Cut(assignment, "=")
		t.Setenv(name, value)
	}
}

func open(t *testing.T) (c *Client, launcher *os.File) {
	t.Helper()
	launcher, _ = inherit(t)
	c, err := Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c, launcher
}

func TestConversation(t *testing.T) {
	const requests = `cmd=init pmi_version=1 pmi_subversion=1
cmd=get_my_kvsname
cmd=put kvsname=7.0 key=mine value=[::1]:5
cmd=barrier_in
cmd=get kvsname=7.0 key=theirs
cmd=finalize
`
	for name, replies := range map[string]string{
		"mpiexec": `cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0
cmd=my_kvsname kvsname=7.0
cmd=put_result rc=0 msg=success
cmd=barrier_out
cmd=get_result rc=0 msg=success value=[::1]:6
cmd=finalize_ack
`,
		"srun": `cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1
cmd=my_kvsname rc=0 kvsname=7.0
cmd=put_result rc=0
cmd=barrier_out rc=0
cmd=get_result rc=0 value=[::1]:6
cmd=finalize_ack rc=0
`,
	} {
		t.Run(name, func(t *testing.T) {
			c, launcher := open(t)
			fmt.Fprint(launcher, replies)
			ctx := t.Context()
			err := errors.Join(c.Init(ctx), c.Put(ctx, "mine", "[::1]:5"), c.Barrier(ctx))
			value, getErr := c.Get(ctx, "theirs")
			if err := errors.Join(err, getErr, c.Finalize(ctx)); err != nil || value != "[::1]:6" || c.Rank != 2 || c.Size != 3 {
				t.Fatalf("rank %d of %d got %q, %v", c.Rank, c.Size, value, err)
			}
			got := make([]byte, len(requests))
			if _, err := io.ReadFull(launcher, got); err != nil || string(got) != requests {
				t.Errorf("the launcher got %q, %v", got, err)
			}
		})
	}
}

func TestBadLaunchers(t *testing.T) {
	const greeting = "cmd=response_to_init pmi_version=1 rc=0\n"
	for _, tc := range []struct {
		name, says string
		want       error
	}{
		{"hangs up", "", op.ErrReset},
		{"hangs up within a line", "cmd=response_to_init pmi_version=1", op.ErrReset},
		{"refuses", "cmd=response_to_init rc=-1 msg=go away\n", op.ErrProtocol},
		{"answers something else", "cmd=barrier_out\n", op.ErrProtocol},
		{"never ends its line", strings.Repeat("x", 2*maxLine), op.ErrProtocol},
		{"speaks PMI-2", "cmd=response_to_init pmi_version=2 rc=0\n", op.ErrUnsupported},
		{"names no key-value space", greeting + "cmd=my_kvsname\n", op.ErrProtocol},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, launcher := open(t)
			fmt.Fprint(launcher, tc.says)
			if err := unix.Shutdown(int(launcher.Fd()), unix.SHUT_WR); err != nil {
				t.Fatal(err)
			}
			if err := c.Init(t.Context()); !errors.Is(err, tc.want) {
				t.Errorf("got %v, want %v", err, tc.want)
			}
		})
	}
}

func TestContextEndsAWaitForASilentLauncher(t *testing.T) {
	c, launcher := open(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = bufio.NewReader(launcher).ReadString('\n') // the request is out
		cancel()
	}()
	if err := c.Barrier(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestSocketIsClaimedOnceAndStaysOpen(t *testing.T) {
	_, fd := inherit(t)
	c, err := Open()
	if err != nil {
		t.Fatal(err)
	}
	c.Close()
	if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC == 0 {
		t.Errorf("the socket has flags %#x, %v; want it open, and hidden from child processes", flags, err)
	}
	if _, err := Open(); !errors.Is(err, op.ErrInvalid) {
		t.Errorf("a second Open gave %v", err)
	}
}

func TestEnvironments(t *testing.T) {
	for _, tc := range []struct{ env, complaint string }{
		{"", ""},
		{"SLURM_NTASKS=4", ""}, // a batch script
		{"SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0", ""},
		{"OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0", ""},
		{"SLURM_STEP_NUM_TASKS=4", "--mpi=pmi2"},
		{"OMPI_COMM_WORLD_SIZE=4 SLURM_STEP_NUM_TASKS=1", "Open MPI"},
		{"PMIX_RANK=0", "PMIX_RANK"},
		{"PMI_PORT=node:1 PMI_ID=0", "-pmi-port"},
		{"PMI_SIZE=2 PMI_RANK=0", "no PMI_FD"},
		{"PMI_FD=9 PMI_RANK=0", `PMI_SIZE is ""`},
		{"PMI_FD=9 PMI_RANK=0 PMI_SIZE=9999999999", `PMI_SIZE is "9999999999"`},
		{"PMI_FD=9 PMI_RANK=2 PMI_SIZE=2", `PMI_RANK is "2"`},
		{"PMI_FD=x PMI_RANK=0 PMI_SIZE=2", `PMI_FD is "x"`},
		{"PMI_FD=99999 PMI_RANK=0 PMI_SIZE=2", "child processes"},
	} {
		setenv(t, tc.env)
		c, err := Open()
		if c != nil || (err == nil) != (tc.complaint == "") || !strings.Contains(fmt.Sprint(err), tc.complaint) {
			t.Errorf("%s: got %v, %v; want the complaint %q", tc.env, c, err, tc.complaint)
		}
	}
}

func FuzzParseReply(f *testing.F) {
	f.Add("cmd=get_result rc=0 msg=success value=a=b\n")
	f.Add("cmd=get_result rc=-1 msg=key not found value=unknown\n")
	f.Add("= cmd \x00\xff")
	f.Fuzz(func(t *testing.T, line string) {
		r, err := parseReply(line, "get_result")
		if err != nil {
			if !errors.Is(err, op.ErrProtocol) {
				t.Errorf("the error %v is not ErrProtocol", err)
			}
			return
		}
		if rc, given := r["rc"]; r["cmd"] != "get_result" || given && rc != "0" {
			t.Errorf("%q was accepted", line)
		}
		for key, value := range r {
			if field := key + "=" + value; !strings.Contains(line, field) || strings.ContainsAny(field, " \n") {
				t.Errorf("%q gave the field %q", line, field)
			}
		}
	})
}
