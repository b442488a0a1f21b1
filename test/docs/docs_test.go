// Package docs_test builds the code that the manual shows, and follows its links.
package docs_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/internal/testenv"
)

const root = "../.."

// prelude makes a program of the functions that a page shows without imports. It uses each import
// itself, so that a page need not.
const prelude = `package main
import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/netconn"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/promstats"
	"github.com/ringfab/ringfab/rma"
	"github.com/ringfab/ringfab/rpc"
)
var _ = []any{
	bytes.Equal, context.Background, rand.Read, tls.Dial, x509.NewCertPool, binary.Size, errors.Is,
	fmt.Sprint, io.Copy, log.Print, slog.Info, net.Dial, http.Serve, netip.ParseAddr, os.Open,
	sync.OnceFunc, syscall.EFAULT, time.Now, prometheus.Register, cm.Tagged, fabric.Open, mr.Alloc,
	msg.MaxInject, netconn.New, op.Local, promstats.NewCollector, rma.Add, rpc.Lend,
}
func main() {}
`

const goBlock = "(?s)```go\n(.*?)```"

func read(t *testing.T, page string) string {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func findAll(text, pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// goCode returns a page's whole programs, and its other Go blocks.
func goCode(t *testing.T, page string) (programs, functions string) {
	t.Helper()
	for _, block := range findAll(read(t, filepath.Join(root, page)), goBlock) {
		if strings.Contains(block, "package main\n") {
			programs += block
		} else {
			functions += block
		}
	}
	return programs, functions
}

func goTool(t *testing.T, verb, source string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "main.go")
	if err := os.WriteFile(file, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	return run(t, "go", verb, file)
}

func run(t *testing.T, line ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), line[0], line[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", line, err, out)
	}
	return string(out)
}

func TestReadmeAndGuideProgramsRun(t *testing.T) {
	for page, want := range map[string]string{
		"README.md":     "written: hello\n",
		"docs/guide.md": "hello\n",
		"docs/rdm.md":   "TWO\nONE\n",
	} {
		t.Run(filepath.Base(page), func(t *testing.T) {
			program, _ := goCode(t, page)
			if out := goTool(t, "run", program); out != want {
				t.Errorf("it printed %q, want %q", out, want)
			}
		})
	}
}

func TestEachPageCompiles(t *testing.T) {
	for _, page := range []string{"guide", "rdm", "bulk", "netconn", "running", "troubleshooting", "files", "hpc", "rpc", "security"} {
		t.Run(page, func(t *testing.T) {
			program, functions := goCode(t, "docs/"+page+".md")
			if program != "" {
				goTool(t, "vet", program)
			}
			goTool(t, "vet", prelude+functions)
		})
	}
}

func TestJobsPageRunsWith128Ranks(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	const ranks = 128
	mpiexec, dir := testenv.Mpiexec(t, ranks), t.TempDir()
	source, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "ring")
	code, functions := goCode(t, "docs/jobs.md")
	if err := os.WriteFile(source, []byte(code+functions), 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, "go", "build", "-o", program, source)
	out := run(t, append(mpiexec, program)...)
	for rank := range ranks {
		if want := fmt.Sprintf("rank %d of %d got %06d\n", rank, ranks, (rank+ranks-1)%ranks); !strings.Contains(out, want) {
			t.Fatalf("no %q in:\n%s", want, out)
		}
	}
}

func TestSecurityPageMakesCertificates(t *testing.T) {
	testenv.Tool(t, "openssl")
	commands := exec.CommandContext(t.Context(), "sh", "-ec", findAll(read(t, filepath.Join(root, "docs/security.md")), "(?s)```sh\n(.*?)```")[0])
	commands.Dir = t.TempDir()
	if out, err := commands.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	node, nodeErr := tls.LoadX509KeyPair(filepath.Join(commands.Dir, "node1.pem"), filepath.Join(commands.Dir, "node1.key"))
	authority, authorityErr := os.ReadFile(filepath.Join(commands.Dir, "ca.pem"))
	if err := errors.Join(nodeErr, authorityErr); err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	for name, role := range map[string]x509.ExtKeyUsage{"192.0.2.1": x509.ExtKeyUsageServerAuth, "node1": x509.ExtKeyUsageClientAuth} {
		if _, err := node.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name, KeyUsages: []x509.ExtKeyUsage{role}}); err != nil {
			t.Error(err)
		}
	}
}

// prose returns a page without its code blocks.
func prose(t *testing.T, page string) string {
	t.Helper()
	return regexp.MustCompile("(?s)```.*?```").ReplaceAllString(read(t, page), "")
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(t *testing.T, page string) (names []string) {
	t.Helper()
	punctuation := regexp.MustCompile(`[^\pL\pN_ -]`)
	for _, heading := range findAll(prose(t, page), `(?m)^#+ (.*)$`) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return names
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages, _ := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	inlineCode := regexp.MustCompile("`[^`]*`")
	for _, page := range append(pages, filepath.Join(root, "README.md")) {
		for _, link := range findAll(inlineCode.ReplaceAllString(prose(t, page), ""), `\]\(([^\s:)]+)\)`) {
			file, anchor, hasAnchor := strings.Cut(link, "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if hasAnchor && !slices.Contains(anchors(t, target), anchor) {
				t.Errorf("%s: no heading for %s", page, link)
			}
		}
	}
}
