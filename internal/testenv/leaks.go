package testenv

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// Descriptors lists the sockets, pipes, rings and event descriptors that are open.
func Descriptors(t testing.TB) (open []string) {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		target, _ := os.Readlink("/proc/self/fd/" + entry.Name())
		if strings.HasPrefix(target, "socket:") || strings.HasPrefix(target, "pipe:") || strings.HasPrefix(target, "anon_inode:") {
			open = append(open, entry.Name()+" "+target)
		}
	}
	return open
}

// CheckLeaks fails the test if it leaves a goroutine or a descriptor behind.
func CheckLeaks(t testing.TB) {
	t.Helper()
	time.Sleep(time.Nanosecond) // the runtime opens its poller for the first timer
	goroutines, before := goleak.IgnoreCurrent(), Descriptors(t)
	t.Cleanup(func() {
		goleak.VerifyNone(t, goroutines)
		if left := slices.DeleteFunc(Descriptors(t), func(d string) bool { return slices.Contains(before, d) }); len(left) > 0 {
			t.Errorf("descriptors left open: %q", left)
		}
	})
}
