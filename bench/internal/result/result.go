// Package result defines ringbench's result files, and writes and reads them.
package result

import (
	"reflect"
	"slices"
	"strings"
)

// Format is the version of the result files. Keys may be added within a
// version; it rises only when one is removed or changes its meaning.
const Format = 1

// The values of [Result.RoundTrip].
const (
	Half  = "half"
	Whole = "whole"
)

// Result is one measurement. A figure that does not apply is nil. The JSON
// keys are also the CSV columns, in this order; new ones go last.
type Result struct {
	Format   int64  `json:"format"`
	Test     string `json:"test"`
	Size     int64  `json:"size"`
	Engine   string `json:"engine"`
	Endpoint string `json:"endpoint,omitempty"`
	Level    string `json:"level,omitempty"`
	Wait     string `json:"wait"`
	Window   int64  `json:"window"`
	Conns    int64  `json:"conns"`
	Idle     int64  `json:"idle"`
	Both     bool   `json:"both"`
	Pin      bool   `json:"pin"`
	Verify   bool   `json:"verify"`
	Partial  bool   `json:"partial"`

	Ops     int64   `json:"ops"`
	Seconds float64 `json:"seconds"`

	RoundTrip string   `json:"round_trip,omitempty"`
	MinUS     *float64 `json:"min_us,omitempty"`
	MeanUS    *float64 `json:"mean_us,omitempty"`
	P50US     *float64 `json:"p50_us,omitempty"`
	P99US     *float64 `json:"p99_us,omitempty"`
	P999US    *float64 `json:"p999_us,omitempty"`
	MaxUS     *float64 `json:"max_us,omitempty"`

	MsgsPerS  *float64 `json:"msgs_per_s,omitempty"`
	BytesPerS *float64 `json:"bytes_per_s,omitempty"`

	AllocsPerOp         *float64 `json:"allocs_per_op,omitempty"`
	CPUUSPerOp          *float64 `json:"cpu_us_per_op,omitempty"`
	SyscallsPerOp       *float64 `json:"syscalls_per_op,omitempty"`
	ServerAllocsPerOp   *float64 `json:"server_allocs_per_op,omitempty"`
	ServerCPUUSPerOp    *float64 `json:"server_cpu_us_per_op,omitempty"`
	ServerSyscallsPerOp *float64 `json:"server_syscalls_per_op,omitempty"`
	BytesPerIdleConn    *float64 `json:"bytes_per_idle_conn,omitempty"`

	ServerEngine string `json:"server_engine,omitempty"`

	Beside          int64    `json:"beside,omitempty"`
	BesideBytesPerS *float64 `json:"beside_bytes_per_s,omitempty"`
	Rails           int64    `json:"rails,omitempty"`
	RailAddresses   string   `json:"rail_addresses,omitempty"`

	TLS bool `json:"tls"`

	FileSize        int64    `json:"file_size,omitempty"`
	Direct          bool     `json:"direct,omitempty"`
	Cold            bool     `json:"cold,omitempty"`
	Blocking        bool     `json:"blocking,omitempty"`
	ServerCPUSPerGB *float64 `json:"server_cpu_s_per_gb,omitempty"`

	Domains int64 `json:"domains,omitempty"` // older files have none, and were measured with one

	Time          string `json:"time,omitempty"` // when the measurement began: RFC 3339, in UTC
	Label         string `json:"label,omitempty"`
	ClientHost    string `json:"client_host,omitempty"`
	ServerHost    string `json:"server_host,omitempty"`
	ClientAddress string `json:"client_address,omitempty"` // IP addresses tell two networks between the same hosts apart
	ServerAddress string `json:"server_address,omitempty"`
	ClientRank    *int64 `json:"client_rank,omitempty"` // only between the ranks of a job
	ServerRank    *int64 `json:"server_rank,omitempty"`

	RTTUS             *float64 `json:"rtt_us,omitempty"`
	Retransmits       *float64 `json:"retransmits,omitempty"`
	ServerRetransmits *float64 `json:"server_retransmits,omitempty"`
}

// column is one key of a result, and a pointer to its field.
type column struct {
	name  string
	field any
}

// keys has the key of each field.
var keys = func() (keys []string) {
	for field := range reflect.TypeFor[Result]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		keys = append(keys, key)
	}
	return keys
}()

func (r *Result) field(index int) any {
	return reflect.ValueOf(r).Elem().Field(index).Addr().Interface()
}

func (r *Result) columns() []column {
	columns := make([]column, len(keys))
	for i, key := range keys {
		columns[i] = column{key, r.field(i)}
	}
	return columns
}

// Metrics lists the keys that hold measured figures.
func Metrics() []string {
	var names []string
	for _, column := range new(Result).columns() {
		if _, isMetric := column.field.(**float64); isMetric {
			names = append(names, column.name)
		}
	}
	return names
}

// Metric returns the figure with that key, or nil if the result has none.
func (r *Result) Metric(name string) *float64 {
	if i := slices.Index(keys, name); i >= 0 {
		if figure, isMetric := r.field(i).(**float64); isMetric {
			return *figure
		}
	}
	return nil
}
