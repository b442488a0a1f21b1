package main

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/session"
	"github.com/ringfab/ringfab/fabric"
)

func newDoctorCommand() *cobra.Command {
	var engine string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show the kernel's features, the engine and the limits",
		Long: `Show the kernel's features, the engine and the limits, with the remedy for each
shortfall. The exit status is non-zero only if the engine cannot be opened.`,
		Example: `  ringbench doctor
  ringbench doctor --engine io_uring    fail unless io_uring works`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return doctor(cmd.OutOrStdout(), engine) },
	}
	fabricEngineFlag(cmd, &engine)
	return cmd
}

// finding is one line of the report. A remedy marks a shortfall.
type finding struct{ name, value, remedy string }

func doctor(w io.Writer, engine string) error {
	var report strings.Builder
	section := func(title string, findings []finding) {
		if len(findings) > 0 {
			report.WriteString(title + "\n")
		}
		for _, f := range findings {
			fmt.Fprintf(&report, "  %-34s %s\n", f.name, f.value)
			if f.remedy != "" {
				fmt.Fprintf(&report, "    remedy: %s\n", oneLine(f.remedy))
			}
		}
	}
	section("System", systemFindings())
	domain, err := session.OpenDomain(engine, plan.Sleep)
	if err == nil {
		info := domain.Info()
		section("Engine", []finding{engineFinding(info)})
		section("Kernel features", featureFindings(info.Features))
		err = domain.Close()
	}
	section("Limits", limitFindings(host.CurrentLimits()))
	_, writeErr := io.WriteString(w, report.String())
	return cmp.Or(err, writeErr)
}

func systemFindings() []finding {
	cpus := finding{name: "CPUs", value: strconv.Itoa(runtime.GOMAXPROCS(0))}
	if runtime.GOMAXPROCS(0) < 2 {
		cpus.remedy = "two spinning processes need a CPU each; use --wait sleep"
	}
	return []finding{
		{name: "ringbench", value: buildVersion() + ", " + runtime.Version()},
		{name: "kernel", value: runtime.GOOS + " " + host.Sysctl("kernel.osrelease") + " " + runtime.GOARCH},
		cpus,
	}
}

func engineFinding(info fabric.DomainInfo) finding {
	f := finding{name: "in use", value: info.Engine.String()}
	if info.Fallback != nil {
		f.remedy = info.Fallback.Error()
	}
	return f
}

func featureFindings(features []fabric.Feature) (findings []finding) {
	for _, feature := range features {
		if feature.Present {
			findings = append(findings, finding{name: feature.Name, value: "yes"})
		} else {
			findings = append(findings, finding{feature.Name, "no", feature.Remedy})
		}
	}
	return findings
}

func limitFindings(limits host.Limits) (findings []finding) {
	const manyConns = 10_000
	check := func(name string, have, want int64, format func(int64) string, remedy string) {
		f := finding{name: name, value: format(have)}
		if have == host.Unlimited {
			f.value = "unlimited"
		} else if have < want {
			f.remedy = remedy
		}
		findings = append(findings, f)
	}
	bytes := func(n int64) string { return humanize.IBytes(uint64(n)) }
	check("memory", limits.Memory, 256<<20, bytes, "large sizes and --verify need more")
	check("locked memory", limits.LockedMemory, 8<<20, bytes,
		"without CAP_IPC_LOCK, rings are smaller and buffers are not pinned; raise it with ulimit -l 8192")
	check("open files", limits.Descriptors, manyConns+64, humanize.Comma,
		"each connection takes one; for 10,000 raise it with ulimit -n 20000")
	if queue, err := strconv.ParseInt(host.Sysctl("net.core.somaxconn"), 10, 64); err == nil {
		check("listen queue", queue, 1024, humanize.Comma, "bursts of connects are delayed; sysctl -w net.core.somaxconn=4096")
	}
	var first, last int64
	if _, err := fmt.Sscan(host.Sysctl("net.ipv4.ip_local_port_range"), &first, &last); err == nil {
		check("local ports", last-first+1, manyConns, humanize.Comma,
			"each connection to one server takes one; widen net.ipv4.ip_local_port_range with sysctl")
	}
	return findings
}
