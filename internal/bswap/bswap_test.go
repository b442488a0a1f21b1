package bswap_test

import (
	"bytes"
	"testing"

	"github.com/ringfab/ringfab/internal/bswap"
)

func TestHeaderReversesOnlyWideFields(t *testing.T) {
	original := []byte("voFGdchiABCDEFGH12345678")
	h := bytes.Clone(original)
	if bswap.Header(h); string(h) != "voGFdchiHGFEDCBA87654321" {
		t.Errorf("swapped to %q", h)
	}
	if bswap.Header(h); !bytes.Equal(h, original) {
		t.Errorf("swapped back to %q", h)
	}
}
