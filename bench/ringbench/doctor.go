package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/bench/internal/session"
)

func newDoctorCommand() *cobra.Command {
	var engine string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show the kernel's features, the engine, the limits and the network",
		Long: `Show the kernel's features, the engine, the limits, TCP's settings and the network
interfaces, with the remedy for each shortfall. The exit status is non-zero only if
the engine cannot be opened.`,
		Example: `  ringbench doctor
  ringbench doctor --engine io_uring    fail unless io_uring works
  ringbench doctor --json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := examine(engine)
			if asJSON {
				return cmp.Or(err, report.writeJSON(cmd.OutOrStdout()))
			}
			return cmp.Or(err, report.writeText(cmd.OutOrStdout()))
		},
	}
	fabricEngineFlag(cmd, &engine)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

type diagnosis []section

type section struct {
	title, key string
	findings   []finding
}

// examine returns all that it can, also with an error.
func examine(engine string) (diagnosis, error) {
	var inUse, features []finding
	domain, err := session.OpenDomain(engine, plan.Sleep)
	if err == nil {
		inUse, features = []finding{engineFinding(domain.Info())}, featureFindings(domain.Info().Features)
		err = domain.Close()
	} else {
		inUse = []finding{{name: "in use", text: "none", key: "in_use", remedy: err.Error()}}
	}
	interfaces, listErr := interfaceFindings()
	if listErr != nil { // a sandbox may forbid netlink
		interfaces = append(interfaces, finding{name: "list", text: "cannot be read", key: "list", remedy: listErr.Error()})
	}
	return diagnosis{
		{"System", "system", systemFindings()},
		{"Engine", "engine", inUse},
		{"Kernel features", "features", features},
		{"Limits", "limits", limitFindings(host.CurrentLimits())},
		{"TCP", "tcp", tcpFindings(host.Sysctl)},
		{"Interfaces", "interfaces", interfaces},
	}, err
}

func (d diagnosis) writeText(w io.Writer) error {
	var report strings.Builder
	for _, section := range d {
		if len(section.findings) > 0 {
			report.WriteString(section.title + "\n")
		}
		for _, f := range section.findings {
			fmt.Fprintf(&report, "  %-34s %s\n", result.Printable(f.name), result.Printable(f.text))
			if f.remedy != "" {
				fmt.Fprintf(&report, "    remedy: %s\n", oneLine(f.remedy))
			}
		}
	}
	_, err := io.WriteString(w, report.String())
	return err
}

// writeJSON writes one line, so that the reports of many hosts can share a file.
func (d diagnosis) writeJSON(w io.Writer) error {
	const format = 1
	remedies := map[string]string{}
	report := map[string]any{"format": format, "remedies": remedies}
	for _, section := range d {
		values := map[string]any{}
		for _, f := range section.findings {
			if values[f.key] = f.value; f.remedy != "" {
				remedies[section.key+"."+f.key] = f.remedy
			}
		}
		report[section.key] = values
	}
	return json.NewEncoder(w).Encode(report)
}
