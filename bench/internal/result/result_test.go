package result

import (
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func samples() []Result {
	return []Result{
		{
			Format: 1, Test: "send-lat", Size: 64, Engine: "io_uring", Endpoint: "msg", Level: "local", Wait: "spin",
			Window: 1, Conns: 1, Verify: true, Ops: 1000, Seconds: 0.5, RoundTrip: Half,
			P50US: new(4.5), P99US: new(6.25), P999US: new(20.0), AllocsPerOp: new(0.0), ServerEngine: "io_uring",
		},
		{
			Format: 1, Test: "send-bw", Engine: "net", Wait: "sleep", Window: 128, Conns: 2, Partial: true,
			Ops: 12_000_000, Seconds: 1, MsgsPerS: new(12e6), BytesPerS: new(0.0),
		},
		{
			Format: 1, Test: "read-lat", Size: 8, Engine: "epoll", Wait: "spin", Window: 1, Conns: 1, Ops: 9, Seconds: 1,
			Beside: 1 << 20, BesideBytesPerS: new(2e9), Rails: 2, RailAddresses: "::1 ::2=::3", TLS: true,
			FileSize: 1 << 30, Direct: true, Cold: true, Blocking: true, ServerCPUSPerGB: new(0.25),
			Domains: 2, Time: "2026-01-02T03:04:05Z", Label: "rack 7", ClientHost: "node1", ServerHost: "node2",
			ClientAddress: "192.0.2.1", ServerAddress: "192.0.2.2", ClientRank: new(int64(0)), ServerRank: new(int64(3)),
			RTTUS: new(31.0), Retransmits: new(0.0), ServerRetransmits: new(17.0),
		},
	}
}

// These two texts are format 1. They may gain keys at the end, and nothing else.
const (
	goldenCSV = `format,test,size,engine,endpoint,level,wait,window,conns,idle,both,pin,verify,partial,ops,seconds,round_trip,min_us,mean_us,p50_us,p99_us,p999_us,max_us,msgs_per_s,bytes_per_s,allocs_per_op,cpu_us_per_op,syscalls_per_op,server_allocs_per_op,server_cpu_us_per_op,server_syscalls_per_op,bytes_per_idle_conn,server_engine,beside,beside_bytes_per_s,rails,rail_addresses,tls,file_size,direct,cold,blocking,server_cpu_s_per_gb,domains,time,label,client_host,server_host,client_address,server_address,client_rank,server_rank,rtt_us,retransmits,server_retransmits
1,send-lat,64,io_uring,msg,local,spin,1,1,0,0,0,1,0,1000,0.5,half,,,4.5,6.25,20,,,,0,,,,,,,io_uring,0,,0,,0,0,0,0,0,,0,,,,,,,,,,,
1,send-bw,0,net,,,sleep,128,2,0,0,0,0,1,12000000,1,,,,,,,,12000000,0,,,,,,,,,0,,0,,0,0,0,0,0,,0,,,,,,,,,,,
1,read-lat,8,epoll,,,spin,1,1,0,0,0,0,0,9,1,,,,,,,,,,,,,,,,,,1048576,2000000000,2,::1 ::2=::3,1,1073741824,1,1,1,0.25,2,2026-01-02T03:04:05Z,rack 7,node1,node2,192.0.2.1,192.0.2.2,0,3,31,0,17
`
	goldenJSON = `{"format":1,"test":"send-lat","size":64,"engine":"io_uring","endpoint":"msg","level":"local","wait":"spin","window":1,"conns":1,"idle":0,"both":false,"pin":false,"verify":true,"partial":false,"ops":1000,"seconds":0.5,"round_trip":"half","p50_us":4.5,"p99_us":6.25,"p999_us":20,"allocs_per_op":0,"server_engine":"io_uring","tls":false}
{"format":1,"test":"send-bw","size":0,"engine":"net","wait":"sleep","window":128,"conns":2,"idle":0,"both":false,"pin":false,"verify":false,"partial":true,"ops":12000000,"seconds":1,"msgs_per_s":12000000,"bytes_per_s":0,"tls":false}
{"format":1,"test":"read-lat","size":8,"engine":"epoll","wait":"spin","window":1,"conns":1,"idle":0,"both":false,"pin":false,"verify":false,"partial":false,"ops":9,"seconds":1,"beside":1048576,"beside_bytes_per_s":2000000000,"rails":2,"rail_addresses":"::1 ::2=::3","tls":true,"file_size":1073741824,"direct":true,"cold":true,"blocking":true,"server_cpu_s_per_gb":0.25,"domains":2,"time":"2026-01-02T03:04:05Z","label":"rack 7","client_host":"node1","server_host":"node2","client_address":"192.0.2.1","server_address":"192.0.2.2","client_rank":0,"server_rank":3,"rtt_us":31,"retransmits":0,"server_retransmits":17}
`
)

func TestFormatIsPinned(t *testing.T) {
	var csv, json strings.Builder
	for _, write := range []Writer{NewCSV(&csv), NewJSON(&json)} {
		for _, r := range samples() {
			if err := write(&r); err != nil {
				t.Fatal(err)
			}
		}
	}
	if csv.String() != goldenCSV || json.String() != goldenJSON {
		t.Errorf("the format has changed:\n%s%s", &csv, &json)
	}
}

func TestReadAfterOtherProgramsSavedIt(t *testing.T) {
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
		encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	replace := func(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }
	lines := strings.SplitAfter(goldenCSV, "\n")
	semicolons := replace(goldenCSV, "192.0.2.", "192.0.2.", ",", ";", ".", ",")
	for name, text := range map[string]string{
		"CSV":                     goldenCSV,
		"JSON":                    goldenJSON,
		"CSV with BOM and CRLF":   "\ufeff" + replace(goldenCSV, "\n", "\r\n"),
		"JSON with BOM and CRLF":  "\ufeff" + replace(goldenJSON, "\n", "\r\n"),
		"CR alone":                replace(goldenCSV, "\n", "\r"),
		"decimal commas":          "sep=;\n" + semicolons,
		"quoted decimal commas":   replace(goldenCSV, "4.5", `"4,5"`),
		"UTF-16 with tabs":        utf16(unicode.LittleEndian, unicode.UseBOM, replace(goldenCSV, ",", "\t")),
		"big-endian UTF-16":       utf16(unicode.BigEndian, unicode.UseBOM, goldenJSON),
		"exponents":               replace(goldenCSV, "12000000", "1.2E+07"),
		"empty rows, new columns": "Notes," + lines[0] + ",,,\nfast," + lines[1] + "," + lines[2] + "," + lines[3] + ",,,\n",
		"joined files":            lines[0] + lines[1] + "\ufeff" + lines[0] + lines[2] + lines[3],
		"indented JSON":           replace(goldenJSON, ",", ",\n  ", "{", `{"later_key":1,`),
		"JSON array":              "[" + strings.Replace(goldenJSON, "\n", ",", 2) + "]",

		"title with a comma":       "Latency by engine, test, size\n\n" + semicolons,
		"title with quotes":        "\"Fast\" net; 19\" rack\n" + goldenCSV,
		"title in brackets":        "[rack 7]\tlatency\n" + goldenCSV,
		"title in Windows-1252":    "K\xf6ln;;;\n;;;\nsep=;\n" + semicolons,
		"comments":                 "# before\n" + lines[0] + lines[1] + "# between, too\n" + lines[2] + lines[3],
		"joined files with titles": "Monday\n" + lines[0] + lines[1] + "Tuesday, late\nsep=,\n" + lines[0] + lines[2] + lines[3],
		"name of two lines":        strings.Replace(goldenCSV, "\n", ",\"My\nnotes\"\n", 1),
		"comment above JSON":       "# rack 7, after the upgrade\n\n" + goldenJSON,
		"indented JSON array":      "[\n" + strings.Replace(goldenJSON, "\n", ",\n", 2) + "]\n",
		"1.0 in CSV":               replace(goldenCSV, "\n1,", "\n1.0,", ",1,", ",1.0,", ",0,", ",0.0,", ",1000,", ",1000.000,"),
		"1,0 in CSV":               replace(semicolons, "\n1;", "\n1,0;", ";1;", ";1,0;", ";0;", ";0,0;"),
		"1.0 in JSON":              replace(goldenJSON, ":1,", ":1.0,", ":64,", ":64.000,", ":1000,", ":1e3,", ":3,", ":3.0,"),
		"JSON from a data frame":   replace(goldenJSON, "true", "1.0", "false", "0", "{", `{"max_us":null,`),
	} {
		if got, err := Read(strings.NewReader(text)); err != nil || !reflect.DeepEqual(got, samples()) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestReadAFileFromBeforeTheLaterKeys(t *testing.T) {
	const text = `format,test,size,engine,endpoint,level,wait,window,conns,idle,both,pin,verify,partial,ops,seconds,round_trip,min_us,mean_us,p50_us,p99_us,p999_us,max_us,msgs_per_s,bytes_per_s,allocs_per_op,cpu_us_per_op,syscalls_per_op,server_allocs_per_op,server_cpu_us_per_op,server_syscalls_per_op,bytes_per_idle_conn,server_engine
1,send-lat,64,io_uring,msg,local,spin,1,1,0,0,0,1,0,1000,0.5,half,,,4.5,6.25,20,,,,0,,,,,,,io_uring
1,send-bw,0,net,,,sleep,128,2,0,0,0,0,1,12000000,1,,,,,,,,12000000,0,,,,,,,,
`
	if got, err := Read(strings.NewReader(text)); err != nil || !reflect.DeepEqual(got, samples()[:2]) {
		t.Errorf("%+v, %v", got, err)
	}
}

func TestUnreadableFilesNameTheCause(t *testing.T) {
	const header = "format,test,size,p50_us\n"
	for text, want := range map[string]string{
		"":                               "no results",
		header:                           "no results",
		"PK\x03\x04":                     "save it as CSV",
		"\x89PNG\x00\x00":                "not text",
		"send-lat: engine io_uring":      "neither JSON objects nor a CSV header",
		header + "2,rpc,many,1":          "line 2: format 2 is newer",
		header + "1,rpc,64,4,5":          "decimal commas",
		header + `1,rpc,"4,000",1`:       "thousands separators",
		header + `1,rpc,64,"1,234.5"`:    `p50_us "1,234.5"`,
		header + "1,rpc,64,NaN":          "not a plain number",
		header + "1,rpc,,1":              `no "size"`,
		`{"format":2,"size":"4k"}`:       "format 2 is newer",
		`{"name":"x"}`:                   "not a ringbench result",
		goldenJSON + `{"format":1,"test`: "JSON object 4: the file ends",
		goldenJSON + "}":                 "unbalanced",

		"format,test,size,client_rank\n1,rpc,1,0":                "only one of",
		"format,test,size,client_rank,server_rank\n1,rpc,1,0,-1": "negative rank",

		"f\x00o\x00r\x00":                     "UTF-16 without a byte order mark",
		"\x00f\x00o\x00r":                     "UTF-16 without a byte order mark",
		"Title\n\n" + header + "1,rpc,x,1":    `line 4: size "x"`,
		"Title\n" + header + `1,r"pc,1,1`:     "line 3",
		"1,rpc,8,1\n" + header + "1,rpc,64,1": "line 1 is a result above the header",
		header + "1,rpc,8,1\nmean,,,1":        `line 3: format "mean"`,
		header + "oops\n1,rpc,8,1\n" + header: `line 2: format "oops"`,
		header + ",rpc,8,1\n" + header:        `line 2: no "format"`,
		header + "1,K\xf6ln,8,1":              `test "K\xf6ln" is not UTF-8`,
		"{\"label\":\"K\xf6ln\"}":             "JSON object 1: its text is not UTF-8",
		`{"format":1,"size":1.5}`:             `size "1.5" is not a whole number`,
		`{"format":1,"size":1e30}`:            `size "1e30" is too large`,
		`{"format":1,"size":"4k"}`:            `size "4k" is not a plain number`,
		`{"format":1,"p50_us":1e999}`:         `p50_us "1e999" is not a plain number`,
		`{"format":1,"tls":"yes"}`:            `tls "yes" is not 0, 1, true or false`,
		`{"format":1,"label":["a"]}`:          "label is a list or an object",
		goldenJSON + "7":                      "JSON object 4: it is not an object",
	} {
		if _, err := Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", text, err, want)
		}
	}
}

func TestATableShowsNoControlCharacters(t *testing.T) {
	r := samples()[2]
	r.Label, r.ServerHost, r.ServerEngine = "a\tb\u202e", "\x1b[2Jé\xff", "x\ny"
	var table strings.Builder
	if err := NewTable(&table)(&r); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`label a\tb\u202e`, `to \x1b[2Jé\xff`, `engine x\ny`} {
		if !strings.Contains(table.String(), want) {
			t.Errorf("no %q in %q", want, &table)
		}
	}
}

func TestTable(t *testing.T) {
	for i, wants := range [][]string{
		{"half the round trip", "64 B", "4.50", "verified"},
		{"12.0 M/s", "(partial)"},
		{"beside reads of 1 MiB", "O_DIRECT file of 1 GiB", "server CPU s/GB", "rails ::1 ::2=::3", "TLS", "bulk", "2.00 GB/s",
			"2 domains", "From node1 to node2 (192.0.2.2) at 2026-01-02T03:04:05Z, label rack 7", "TCP RTT", " 31.0 ", " 17 "},
	} {
		var table strings.Builder
		if err := NewTable(&table)(&samples()[i]); err != nil {
			t.Fatal(err)
		}
		for _, want := range wants {
			if !strings.Contains(table.String(), want) {
				t.Errorf("no %q in\n%s", want, &table)
			}
		}
	}
}
