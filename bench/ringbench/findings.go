package main

import (
	"fmt"
	"net"
	"runtime"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/fabric"
)

// finding is one line of doctor's report, and one key of its JSON. A remedy marks a shortfall.
type finding struct {
	name, text string
	key        string
	value      any
	remedy     string
}

func textFinding(name, key, text string) finding {
	return finding{name: name, text: text, key: key, value: text}
}

func systemFindings() []finding {
	count := runtime.GOMAXPROCS(0)
	cpus := finding{name: "CPUs", text: strconv.Itoa(count), key: "cpus", value: count}
	if count < 2 {
		cpus.remedy = "two spinning processes need a CPU each; use --wait sleep"
	}
	return []finding{
		textFinding("host", "host", host.Name()),
		textFinding("ringbench", "ringbench", buildVersion()+", "+runtime.Version()),
		textFinding("kernel", "kernel", runtime.GOOS+" "+host.Sysctl("kernel.osrelease")+" "+runtime.GOARCH),
		cpus,
	}
}

func engineFinding(info fabric.DomainInfo) finding {
	f := textFinding("in use", "in_use", info.Engine.String())
	if info.Fallback != nil {
		f.remedy = info.Fallback.Error()
	}
	return f
}

func featureFindings(features []fabric.Feature) (findings []finding) {
	for _, feature := range features {
		f := finding{name: feature.Name, text: "yes", key: feature.Name, value: feature.Present}
		if !feature.Present {
			f.text, f.remedy = "no", feature.Remedy
		}
		findings = append(findings, f)
	}
	return findings
}

func formatBytes(n int64) string { return humanize.IBytes(uint64(n)) }

func limitFindings(limits host.Limits) (findings []finding) {
	const manyConns = 10_000
	check := func(name, key string, have, want int64, format func(int64) string, remedy string) {
		f := finding{name: name, text: format(have), key: key, value: have}
		if have == host.Unlimited {
			f.text, f.value = "unlimited", nil
		} else if have < want {
			f.remedy = remedy
		}
		findings = append(findings, f)
	}
	check("memory", "memory_bytes", limits.Memory, 256<<20, formatBytes, "large sizes and --verify need more")
	check("locked memory", "locked_memory_bytes", limits.LockedMemory, 8<<20, formatBytes,
		"without CAP_IPC_LOCK, rings are smaller and buffers are not pinned; raise it with ulimit -l 8192")
	check("open files", "open_files", limits.Descriptors, manyConns+64, humanize.Comma,
		"each connection takes one; for 10,000 raise it with ulimit -n 20000")
	if queue, err := strconv.ParseInt(host.Sysctl("net.core.somaxconn"), 10, 64); err == nil {
		check("listen queue", "listen_queue", queue, 1024, humanize.Comma, "bursts of connects are delayed; sysctl -w net.core.somaxconn=4096")
	}
	var first, last int64
	if _, err := fmt.Sscan(host.Sysctl("net.ipv4.ip_local_port_range"), &first, &last); err == nil {
		check("local ports", "local_ports", last-first+1, manyConns, humanize.Comma,
			"each connection to one server takes one; widen net.ipv4.ip_local_port_range with sysctl")
	}
	return findings
}

// tcpFindings leaves out the settings that sysctl cannot read.
func tcpFindings(sysctl func(string) string) (findings []finding) {
	if name := sysctl("net.ipv4.tcp_congestion_control"); name != "" {
		findings = append(findings, textFinding("congestion control", "congestion_control", name))
	}
	if names := strings.Fields(sysctl("net.ipv4.tcp_available_congestion_control")); len(names) > 0 {
		findings = append(findings, finding{
			name: "available congestion controls", text: strings.Join(names, ", "), key: "available_congestion_controls", value: names,
		})
	}
	for _, buffer := range []struct{ name, key string }{{"receive buffer", "rmem"}, {"send buffer", "wmem"}} {
		const enough = 4 << 20 // the kernel's default for sending
		key := "tcp_" + buffer.key
		var least, initial, most int64
		if _, err := fmt.Sscan(sysctl("net.ipv4."+key), &least, &initial, &most); err == nil {
			f := finding{
				name: buffer.name + " (" + key + ")", text: formatBytes(initial) + ", growing to " + formatBytes(most),
				key: key, value: []int64{least, initial, most},
			}
			if most < enough {
				f.remedy = fmt.Sprintf(`a connection moves at most this much in one round trip; sysctl -w net.ipv4.%s="%d %d %d"`, key, least, initial, 4*enough)
			}
			findings = append(findings, f)
		}
		key = buffer.key + "_max"
		if most, err := strconv.ParseInt(sysctl("net.core."+key), 10, 64); err == nil {
			findings = append(findings, finding{name: "if set by a program (" + key + ")", text: "at most " + formatBytes(most), key: key, value: most})
		}
	}
	return findings
}

func interfaceFindings() (findings []finding, err error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, each := range interfaces {
		addresses, err := each.Addrs()
		if err != nil {
			return findings, err
		}
		value := struct {
			Up        bool     `json:"up"`
			MTU       int      `json:"mtu"`
			Addresses []string `json:"addresses"`
		}{each.Flags&net.FlagRunning != 0, each.MTU, []string{}}
		for _, address := range addresses {
			value.Addresses = append(value.Addresses, address.String())
		}
		words := []string{"down", fmt.Sprint("MTU ", each.MTU)}
		if value.Up {
			words[0] = "up"
		}
		findings = append(findings, finding{name: each.Name, text: strings.Join(append(words, value.Addresses...), ", "), key: each.Name, value: value})
	}
	return findings, nil
}
