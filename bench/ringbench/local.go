package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/ringfab/ringfab/bench/internal/certs"
	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/session"
	"github.com/ringfab/ringfab/fabric"
)

const localHost = "127.0.0.1"

// localServer is this program again, serving on loopback. It exits when its
// standard input closes, so it does not outlive a client that is killed.
type localServer struct {
	address string
	tls     *tls.Config // for its client; nil without TLS
	process *exec.Cmd
	release context.CancelFunc
	stderr  bytes.Buffer
}

// checkLocalRails reports a rail that cannot lead to the local server. That may have no
// authentication, so it does not listen more widely for a rail's sake.
func checkLocalRails(rails []fabric.Rail) error {
	for _, rail := range rails {
		if host := rail.Remote.Addr(); host.IsValid() && host.String() != localHost {
			return fmt.Errorf("--rails %q: the local server listens only on %s; give a count, or the address of a ringbench serve", host, localHost)
		}
	}
	return nil
}

// startLocalServer starts a server for runs with that one's engine, TLS and CPUs.
func startLocalServer(ctx context.Context, run session.Run, profilePath, filePath string) (*localServer, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program, to start a server: %w", err)
	}
	engine := run.Plan.Engine
	if engine == plan.Net || engine == "" {
		engine = plan.AnyEngine
	}
	args := []string{"serve", "--" + childFlag, "--listen", localHost + ":0", "--engine", engine, "--cpuprofile", profilePath}
	if run.ServerCPU != nil {
		args = append(args, "--cpu", strconv.Itoa(*run.ServerCPU), "--"+cpuCountFlag, strconv.Itoa(run.Plan.Domains))
	}
	if run.Plan.TLS {
		args = append(args, "--tls")
	}
	if filePath != "" {
		args = append(args, "--file", filePath)
	}
	// The server outlasts an interruption, to confirm the partial result.
	ctx, release := context.WithCancel(context.WithoutCancel(ctx))
	s := &localServer{process: exec.CommandContext(ctx, self, args...), release: release}
	s.process.Stderr, s.process.SysProcAttr, s.process.WaitDelay = &s.stderr, host.OwnProcessGroup(), 5*time.Second
	if err := s.start(run.Plan.TLS); err != nil {
		release()
		return nil, fmt.Errorf("start the local server: %w", err)
	}
	if s.address == "" {
		return nil, s.stop(nil)
	}
	return s, nil
}

func (s *localServer) start(withTLS bool) error {
	stdin, err := s.process.StdinPipe()
	if err != nil {
		return err
	}
	s.process.Cancel = stdin.Close
	stdout, err := s.process.StdoutPipe()
	if err != nil {
		return err
	}
	if withTLS {
		if s.tls, err = sendThrowaway(stdin); err != nil { // the pipe has room for it
			return err
		}
	}
	if err := s.process.Start(); err != nil {
		return err
	}
	if lines := bufio.NewScanner(stdout); lines.Scan() {
		s.address = lines.Text()
	}
	return nil
}

// sendThrowaway makes a certificate, and shares it through the server's standard
// input. So its key is never on a disk, on a command line or in an environment.
func sendThrowaway(stdin io.Writer) (*tls.Config, error) {
	throwaway, err := certs.NewThrowaway()
	if err != nil {
		return nil, err
	}
	if err := json.NewEncoder(stdin).Encode(throwaway); err != nil {
		return nil, err
	}
	return throwaway.Config()
}

// receiveThrowaway is the server's end of sendThrowaway.
func receiveThrowaway(stdin io.Reader) (*tls.Config, error) {
	var throwaway certs.Throwaway
	if err := json.NewDecoder(stdin).Decode(&throwaway); err != nil {
		return nil, fmt.Errorf("read the client's certificate: %w", err)
	}
	return throwaway.Config()
}

// stop ends the server, and adds any failure of its own to the client's.
func (s *localServer) stop(clientErr error) error {
	s.release()
	_ = s.process.Wait() // reports the cancellation; the state says the rest
	if s.process.ProcessState.Success() && s.address != "" {
		return clientErr
	}
	reason := strings.TrimPrefix(strings.TrimSpace(s.stderr.String()), "ringbench: ")
	if reason == "" {
		reason = s.process.ProcessState.String()
	}
	if clientErr != nil {
		return fmt.Errorf("%w; local server: %s", clientErr, reason)
	}
	return fmt.Errorf("local server: %s", reason)
}
