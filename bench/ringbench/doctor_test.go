//go:build linux

package main

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/internal/testenv"
)

func TestDoctorGivesRemediesOnlyForShortfalls(t *testing.T) {
	for _, f := range limitFindings(host.Limits{Memory: 1 << 30, LockedMemory: 64 << 10, Descriptors: host.Unlimited})[:3] {
		if isShort := f.name == "locked memory"; strings.Contains(f.remedy, "ulimit") != isShort {
			t.Errorf("%+v", f)
		}
	}
}

func TestDoctorLeavesOutWhatItCannotRead(t *testing.T) {
	if findings := tcpFindings(func(string) string { return "" }); len(findings) > 0 {
		t.Errorf("%+v", findings)
	}
}

func TestDoctorShowsTheNetwork(t *testing.T) {
	t.Parallel()
	if !testenv.InNamespace(t) {
		return
	}
	testenv.IP(t, "link add near mtu 9000 type veth peer name far", "address add 192.0.2.1/24 dev near")
	for name, value := range map[string]string{"congestion_control": "reno", "wmem": "4096 16384 65536", "rmem": "4096 131072 8388608"} {
		if err := os.WriteFile("/proc/sys/net/ipv4/tcp_"+name, []byte(value), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	mustContain(t, start(t, "doctor").succeeds(),
		"down, MTU 9000, 192.0.2.1/24", "up, MTU 65536, 127.0.0.1/8", "reno", "16 KiB, growing to 64 KiB", "sysctl -w net.ipv4.tcp_wmem")

	var report struct {
		Engine struct {
			InUse string `json:"in_use"`
		}
		TCP struct {
			Congestion string `json:"congestion_control"`
			Send       []int  `json:"tcp_wmem"`
		}
		Interfaces map[string]struct {
			MTU       int
			Addresses []string
		}
		Remedies map[string]string
	}
	text := start(t, "doctor --engine epoll --json").succeeds()
	if err := json.Unmarshal([]byte(text), &report); err != nil {
		t.Fatal(err)
	}
	near := report.Interfaces["near"]
	if report.Engine.InUse != "epoll" || report.TCP.Congestion != "reno" || !slices.Equal(report.TCP.Send, []int{4096, 16384, 65536}) ||
		near.MTU != 9000 || !slices.Equal(near.Addresses, []string{"192.0.2.1/24"}) ||
		report.Remedies["tcp.tcp_wmem"] == "" || report.Remedies["tcp.tcp_rmem"] != "" {
		t.Errorf("the report does not match the namespace: %s", text)
	}
}
