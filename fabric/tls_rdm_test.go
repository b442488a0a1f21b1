package fabric_test

import (
	"crypto/tls"
	"testing"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

func securedNode(t testing.TB, config fabric.Config, addr string, tlsConfig *tls.Config) *node {
	return newNode(t, config, addr, fabric.RDMConfig{Conn: cm.Options{TLS: tlsConfig}})
}

func TestAnRDMKnowsEachPeerByItsCertificate(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		server := securedNode(t, config, "127.0.0.1:0", authority.Config("server"))
		for name, insertFirst := range map[string]bool{"met": false, "inserted": true} {
			client, inserted := securedNode(t, config, "127.0.0.1:0", authority.Config(name)), op.AnyPeer
			if insertFirst {
				if inserted = must(server.Insert(client.Addr())); server.Link(inserted).TLS() != nil {
					t.Error("a peer has an identity before it is met")
				}
			}
			to, from := greet(t, client, server, server.Addr())
			if from != must(server.Insert(client.Addr())) || (insertFirst && from != inserted) {
				t.Errorf("the sender that was %s is not the peer at its address", name)
			}
			wantName(t, client.Link(to).TLS(), "server")
			check(t, client.Shutdown(bounded(t)))
			wantName(t, server.Link(from).TLS(), name)
		}
		self, from := greet(t, server, server, server.Addr())
		if wantName(t, server.Link(self).TLS(), "server"); from != self {
			t.Error("an endpoint does not know itself")
		}
	})
}

func TestAnotherCertificateInheritsNothingAtAPeersAddress(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx := bounded(t)
		server, owner := securedNode(t, config, "127.0.0.1:0", authority.Config("server")), securedNode(t, config, "127.0.0.1:0", authority.Config("owner"))
		_, peer := greet(t, owner, server, server.Addr())
		addr, remote := owner.Addr(), must(server.Register(peer, make([]byte, 8), anyAccess)).Remote()
		replace := func(old *node, name string) *node {
			check(t, old.Shutdown(ctx))
			<-server.Link(peer).Context().Done()
			return securedNode(t, config, addr.String(), authority.Config(name))
		}

		intruder := replace(owner, "intruder")
		to, from := greet(t, intruder, server, server.Addr())
		if found, _ := server.Find(addr); from == peer || found != peer {
			t.Fatal("the intruder has the owner's place")
		}
		wantName(t, server.Link(from).TLS(), "intruder")
		wantErr(t, intruder.Read(ctx, to, make([]byte, 8), remote), op.ErrBadKey)
		wantErr(t, server.deliver(t, peer, "secret"), op.ErrTLS, op.ErrNotSent)

		renewed := replace(intruder, "owner")
		if to, from = greet(t, renewed, server, server.Addr()); from != peer {
			t.Fatal("the owner has lost its place by renewing its certificate")
		}
		check(t, renewed.Read(ctx, to, make([]byte, 8), remote))

		successor := replace(renewed, "successor")
		check(t, server.Remove(peer))
		greet(t, server, successor, addr)
	})
}

func TestAnRDMGivesUpAtOnceOnAPeerThatFailsTLS(t *testing.T) {
	testenv.CheckLeaks(t)
	lenient, anonymous := authority.Config("server"), authority.Config("client")
	lenient.ClientAuth = tls.VerifyClientCertIfGiven
	anonymous.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new(tls.Certificate), nil }
	for says, ends := range map[string][2]*tls.Config{
		"does not use TLS":     {lenient, nil},
		"speaks TLS":           {nil, lenient},
		"unknown authority":    {lenient, testenv.NewAuthority().Config("server")},
		"certificate required": {anonymous, lenient},
	} {
		client := newNode(t, fabric.Config{}, "127.0.0.1:0", fabric.RDMConfig{Conn: cm.Options{TLS: ends[0], ConnectTimeout: -1}})
		err := client.deliver(t, must(client.Insert(securedNode(t, fabric.Config{}, "127.0.0.1:0", ends[1]).Addr())), "hello")
		wantErr(t, err, op.ErrTLS, op.ErrNotSent)
		wantText(t, err, says)
	}
}

func TestAnRDMWithAnotherIdentityAsAClientIsToldSo(t *testing.T) {
	testenv.CheckLeaks(t)
	split, asClient := authority.Config("node"), authority.Issue("node as a client")
	split.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &asClient, nil }
	client, server := securedNode(t, fabric.Config{}, "127.0.0.1:0", split), securedNode(t, fabric.Config{}, "127.0.0.1:0", authority.Config("server"))
	// The server's dial back may connect them first, which serves as well.
	to := must(client.Insert(server.Addr()))
	if err := client.deliver(t, to, "hello"); err != nil {
		wantErr(t, err, op.ErrTLS)
		wantText(t, err, "one identity")
	} else {
		server.take(t, must(server.Insert(client.Addr())), "hello")
	}
}
