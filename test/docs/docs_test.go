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
	"strings"
	"testing"

	"github.com/ringfab/ringfab/internal/testenv"
)

const root = "../.."

// guidePrelude makes a program of the functions that the guide and the pages that extend it show without imports.
const guidePrelude = `package main
import (
	"context"
	"errors"
	"log"
	"net/http"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/netconn"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)
func main() {}
`

func findAll(t *testing.T, page, pattern string) (found []string) {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		found = append(found, match[1])
	}
	return found
}

func goCode(t *testing.T, page string) string {
	t.Helper()
	return strings.Join(findAll(t, filepath.Join(root, page), "(?s)```go\n(.*?)```"), "\n")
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

func TestReadmeExampleRuns(t *testing.T) {
	if out := goTool(t, "run", goCode(t, "README.md")); out != "written: hello\n" {
		t.Errorf("it printed %q", out)
	}
}

func TestGuideCompiles(t *testing.T) {
	goTool(t, "vet", guidePrelude+goCode(t, "docs/guide.md")+goCode(t, "docs/files.md")+goCode(t, "docs/hpc.md"))
}

const rpcPrelude = `package main
import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rpc"
)
func main() {}
`

func TestCallsPageCompiles(t *testing.T) { goTool(t, "vet", rpcPrelude+goCode(t, "docs/rpc.md")) }

func TestJobsPageRunsWith128Ranks(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	const ranks = 128
	mpiexec, dir := testenv.Mpiexec(t, ranks), t.TempDir()
	source, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "ring")
	if err := os.WriteFile(source, []byte(goCode(t, "docs/jobs.md")), 0o600); err != nil {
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

const securityPrelude = `package main
import (
	"context"
	"crypto/tls"
	"crypto/x509"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
)
func main() {}
`

func TestSecurityPageCompilesAndMakesCertificates(t *testing.T) {
	goTool(t, "vet", securityPrelude+goCode(t, "docs/security.md"))

	testenv.Tool(t, "openssl")
	commands := exec.CommandContext(t.Context(), "sh", "-ec", findAll(t, filepath.Join(root, "docs/security.md"), "(?s)```sh\n(.*?)```")[0])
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

func TestLinksLeadSomewhere(t *testing.T) {
	pages, _ := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	for _, page := range append(pages, filepath.Join(root, "README.md")) {
		for _, target := range findAll(t, page, `\w\]\(([\w./-]+\.\w+|LICENSE)(?:#[\w-]+)?\)`) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), target)); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
