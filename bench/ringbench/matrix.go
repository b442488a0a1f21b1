package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/matrix"
	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/bench/internal/session"
	"github.com/ringfab/ringfab/job"
)

// frozenAfter is how long a rank may be silent before the others give the job up.
const frozenAfter = time.Minute

type matrixFlags struct {
	runFlags
	network, output string
	parallel        bool
	slow            float64
}

// notForMatrix has the flags of run that make no sense here, each with its remedy.
var notForMatrix = map[string]string{
	"server-file":       "--file PATH names the file on every rank's host",
	"server-cpuprofile": "--cpuprofile covers both roles of each rank",
}

func newMatrixCommand() *cobra.Command {
	var f matrixFlags
	cmd := &cobra.Command{
		Use:   "matrix TEST",
		Short: "Run one test between every pair of a job's ranks",
		Long: `Run one test in both directions between every pair of ranks, under MPICH's mpiexec
or srun --mpi=pmi2. Rank 0 prints the results and names the slow links.
"ringbench run --help" lists the tests.`,
		Example: `  mpiexec -hosts node1,node2,node3 -n 3 ringbench matrix send-lat
  srun --mpi=pmi2 -N 16 ringbench matrix write-bw --interface ib0 --parallel --csv -o links.csv
  ringbench plot links.csv -o links.svg`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 {
				return fmt.Errorf("unexpected argument %q after the test; the launcher picks the hosts", args[1])
			} else if len(args) == 0 {
				return errors.New("name a test, such as send-lat; ringbench run --help lists them")
			}
			return nil
		},
		ValidArgsFunction: newRunCommand().ValidArgsFunction,
		RunE:              f.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.network, "interface", "", "the `NETWORK` to measure: an interface's name, or a subnet (default the first with a carrier)")
	flags.StringVarP(&f.output, "output", "o", "", "have rank 0 write the results to `FILE`, where the launcher's own messages cannot get among them")
	flags.BoolVar(&f.parallel, "parallel", false, "measure many pairs at once, with each rank in one")
	flags.Float64Var(&f.slow, "slow", 1.5, "name the links that are worse than usual by more than this `FACTOR`")
	f.add(cmd)
	for name := range notForMatrix {
		flags.Lookup(name).Hidden = true
	}
	flags.Lookup("tls").Usage = "use mutual TLS 1.3: with throwaway certificates, or with --cert, --key and --ca"
	flags.Lookup("server-name").Usage = "the `NAME` in every rank's certificate (default the rank's IP address)"
	flags.Lookup("rails").Usage = "stripe over this number of `FLOWS`"
	flags.Lookup("cpuprofile").Usage = "write each rank's CPU profile to `FILE`.RANK"
	return cmd
}

func (f *matrixFlags) run(cmd *cobra.Command, args []string) error {
	runs, err := f.check(cmd, args[0])
	if err != nil {
		return err
	}
	out := &resultFile{Writer: cmd.OutOrStdout()}
	write, err := f.writer(out, result.NewPairTable)
	if err != nil {
		return err
	}
	config := job.Config{Interface: f.network}
	config.RDM.Conn.Heartbeat = frozenAfter
	if config.RDM.Conn.TLS, err = f.loadTLS(cmd); err != nil {
		return err
	}
	domain, err := session.OpenDomain(plan.AnyEngine, plan.Sleep) // a rank that waits must leave the CPUs alone
	if err != nil {
		return err
	}
	defer domain.Close()
	j, err := job.Join(cmd.Context(), domain, config)
	if err != nil {
		return err
	}
	defer j.Close()

	var results []*result.Result
	m := &matrix.Matrix{Job: j, Rounds: matrix.InTurn, OnResult: func(*result.Result) error { return nil }, OnFailure: func(error) {}}
	if f.parallel {
		m.Rounds = matrix.InParallel
	}
	if j.Rank() == 0 {
		err = out.create(f.output)
		m.OnFailure = func(err error) { fmt.Fprintln(cmd.ErrOrStderr(), "ringbench: failed:", oneLine(err.Error())) }
		m.OnResult = func(r *result.Result) error {
			results = append(results, r)
			return write(r)
		}
	}
	ctx := context.WithoutCancel(cmd.Context())
	if err = m.Agree(ctx, err); err == nil {
		err = f.measure(cmd, m, runs, config.RDM.Conn.TLS)
	}
	if err = cmp.Or(err, out.close()); len(results) > 0 {
		f.nameSlowLinks(cmd, results)
	}
	err = cmp.Or(err, m.Agree(ctx, err))
	if endErr := j.Shutdown(ctx); endErr != nil || j.Rank() == 0 {
		return cmp.Or(err, endErr)
	}
	return nil // rank 0 speaks for all
}

// resultFile is standard output, until a file is named. Only rank 0 may create that.
type resultFile struct {
	io.Writer
	file *os.File
}

func (r *resultFile) create(path string) (err error) {
	if path != "" {
		r.file, err = os.Create(path)
		r.Writer = r.file
	}
	return err
}

func (r *resultFile) close() error {
	if r.file == nil {
		return nil
	}
	return r.file.Close()
}

// check returns a run for each size.
func (f *matrixFlags) check(cmd *cobra.Command, test string) ([]session.Run, error) {
	for name, remedy := range notForMatrix {
		if cmd.Flags().Changed(name) {
			return nil, fmt.Errorf("--%s is only for ringbench run; here %s", name, remedy)
		}
	}
	if !(f.slow > 1) { // true for NaN too
		return nil, fmt.Errorf(`--slow "%v" is not a factor above 1`, f.slow)
	}
	runs, err := f.runs(cmd, test)
	if err == nil && parse.FormatRails(runs[0].Rails) != "" {
		return nil, fmt.Errorf("--rails %q: every pair has other addresses, so give a number of flows", f.rails)
	}
	return runs, err
}

// loadTLS returns nil unless the flags name certificates.
func (f *matrixFlags) loadTLS(cmd *cobra.Command) (*tls.Config, error) {
	if _, hasFiles := implyingFlag(cmd); !hasFiles {
		return nil, nil
	}
	config, err := f.tls.load(cmd)
	if err == nil {
		config.ServerName = f.tls.serverName
	}
	return config, err
}

func (f *matrixFlags) measure(cmd *cobra.Command, m *matrix.Matrix, runs []session.Run, certificates *tls.Config) (err error) {
	ctx, ranks := cmd.Context(), m.Job.Size()
	if ranks == 1 {
		return errors.New("a matrix needs 2 or more ranks; start it as mpiexec -n N ringbench matrix, or with srun --mpi=pmi2")
	}
	finish, err := f.prepareRank(cmd, m.Job.Rank())
	if err == nil {
		defer func() { err = cmp.Or(err, finish()) }()
	}
	if err := m.Agree(ctx, err); err != nil {
		return err
	}
	server := session.ServerConfig{TLS: certificates, File: f.file.path, Limits: session.HostLimits(), Log: slog.New(slog.DiscardHandler)}
	stop, err := m.Serve(ctx, server, f.tls.on && certificates == nil)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, stop()) }()
	for _, run := range runs {
		if err := m.Measure(ctx, run); errors.Is(err, matrix.ErrInterrupted) {
			return errInterrupted
		} else if err != nil {
			return err
		}
	}
	if m.Failed() > 0 {
		return fmt.Errorf("%d of %d pairs failed", m.Failed(), ranks*(ranks-1))
	}
	return nil
}

func (f *matrixFlags) prepareRank(cmd *cobra.Command, rank int) (finish func() error, err error) {
	// Another rank on this host may be creating the file. It is whole before the first run.
	if err := prepareFile(cmd, f.file.path); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if f.clientProfile == "" {
		return prepareProcess(nil, 0, "")
	}
	return prepareProcess(nil, 0, fmt.Sprint(f.clientProfile, ".", rank))
}

func (f *matrixFlags) nameSlowLinks(cmd *cobra.Command, results []*result.Result) {
	out := cmd.OutOrStdout() // a launcher keeps no order between the two streams
	if f.json || f.csv {
		out = cmd.ErrOrStderr()
	} else {
		fmt.Fprintln(out)
	}
	slow := matrix.SlowLinks(results, f.slow)
	if len(slow) == 0 {
		fmt.Fprintf(out, "No link that was measured is over %v times as slow as usual.\n", f.slow)
		return
	}
	fmt.Fprintf(out, "%s over %v times as slow as usual:\n", english.Plural(matrix.CountPairs(slow), "link is", "links are"), f.slow)
	for _, link := range slow {
		fmt.Fprintln(out, " ", oneLine(link.String()))
	}
}
