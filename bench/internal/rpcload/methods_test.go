package rpcload

import (
	"fmt"
	"os"
	"testing"
)

func TestTheNamesOfMethodsAreFixed(t *testing.T) {
	names := methodsOf(0xfeedface)
	got := fmt.Sprintf("%s\n%s\n%s\n", names.call, names.greet, names.fence)
	if want, err := os.ReadFile("testdata/methods.golden"); err != nil || got != string(want) {
		t.Errorf("the names have changed to these (%v):\n%s", err, got)
	}
}
