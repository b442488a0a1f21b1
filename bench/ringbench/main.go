// Ringbench measures ringfab's latency, message rate and bandwidth between two
// processes. Run it with no arguments for a short local suite, or with --help.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/result"
)

var errInterrupted = errors.New("interrupted")

func main() { os.Exit(execute()) }

func execute() (status int) {
	const failed, interrupted = 1, 130
	ctx, interrupt := context.WithCancelCause(context.Background())
	defer interrupt(nil)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		signal.Stop(signals) // a second one kills
		interrupt(errInterrupted)
	}()

	err := newRootCommand().ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "ringbench:", oneLine(err.Error()))
	if errors.Is(err, errInterrupted) {
		return interrupted
	}
	return failed
}

// oneLine also disarms whatever a peer has put into a message.
func oneLine(text string) string {
	return result.Printable(strings.Join(strings.FieldsFunc(text, unicode.IsControl), "; "))
}

func newRootCommand() *cobra.Command {
	root := newSuiteCommand()
	root.Version = buildVersion()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.AddCommand(newRunCommand(), newMatrixCommand(), newServeCommand(), newPingpongCommand(), newDoctorCommand(), newPlotCommand())
	return root
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
