package netload

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/bench/internal/disk"
)

func TestFileRequestsAreFixed(t *testing.T) {
	var got strings.Builder
	for _, row := range []struct {
		name string
		verb uint32
	}{{"read", fileRead}, {"write", fileWrite}} {
		client := fileClient{conn: &conn{out: writer{copied: make([]byte, 0, 1<<20)}}, offsets: []int64{0, 4096}}
		if err := client.ask(1, row.verb); err != nil {
			t.Fatal(err)
		}
		b := client.out.copied
		fmt.Fprintf(&got, "%s %x %x %x\n", row.name, b[:4], b[4:8], b[8:])
		server := fileServer{file: &disk.File{Size: 1 << 20}}
		if r, err := server.readRequest(&conn{in: bufio.NewReader(bytes.NewReader(b))}); r != (fileRequest{1, row.verb, 4096}) || err != nil {
			t.Errorf("a %s decodes as %+v, error %v", row.name, r, err)
		}
	}
	if want, err := os.ReadFile("testdata/file-request.golden"); err != nil || got.String() != string(want) {
		t.Errorf("the format has changed to this (%v):\n%s", err, &got)
	}
}
