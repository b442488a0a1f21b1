package life_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/ringfab/ringfab/internal/life"
	"github.com/ringfab/ringfab/internal/testenv"
)

func TestWhichCertificatesAreOneIdentity(t *testing.T) {
	ours, theirs := testenv.NewAuthority(), testenv.NewAuthority()
	nameless := func(c *x509.Certificate) { c.DNSNames, c.IPAddresses = nil, nil }
	unverified := func(c *life.Credential) *life.Credential {
		return life.NewCredential(tls.ConnectionState{PeerCertificates: c.State.PeerCertificates})
	}
	a, anonymous := ours.Credential("a"), life.NewCredential(tls.ConnectionState{})
	for name, tc := range map[string]struct {
		first, second *life.Credential
		same          bool
	}{
		"renewed":               {a, ours.Credential("a"), true},
		"one key, not verified": {a, unverified(a), true},
		"both plain":            {nil, nil, true},
		"both anonymous":        {anonymous, anonymous, true},
		"another subject":       {a, ours.Credential("b"), false},
		"other names":           {a, ours.Credential("a", nameless), false},
		"another authority":     {a, theirs.Credential("a"), false},
		"names not verified":    {unverified(a), unverified(ours.Credential("a")), false},
		"no names":              {ours.Credential("", nameless), ours.Credential("", nameless), false},
		"one anonymous":         {a, anonymous, false},
		"one plain":             {anonymous, nil, false},
	} {
		if tc.first.Same(tc.second) != tc.same || tc.second.Same(tc.first) != tc.same {
			t.Errorf("%s: want %t", name, tc.same)
		}
	}
}
