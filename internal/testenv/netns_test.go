package testenv_test

import (
	"net"
	"testing"

	"github.com/ringfab/ringfab/internal/testenv"
)

func TestNamespaceHasOnlyLoopbackUp(t *testing.T) {
	t.Run("in a subtest (with punctuation)", func(t *testing.T) {
		if !testenv.InNamespace(t) {
			return
		}
		interfaces, err := net.Interfaces()
		if err != nil {
			t.Fatal(err)
		}
		var up []string
		for _, each := range interfaces {
			if each.Flags&net.FlagUp != 0 {
				up = append(up, each.Name)
			}
		}
		if len(up) != 1 || up[0] != "lo" {
			t.Errorf("interfaces that are up: %v, want lo alone", up)
		}
	})
}
