package netconn_test

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/netconn"
)

func listen(t *testing.T) net.Listener {
	return netconn.NewListener(must(openDomain(t).Listen("127.0.0.1:0", fabric.ListenConfig{})), fabric.EndpointConfig{})
}

func dialer(t testing.TB) dialFunc {
	return (&netconn.Dialer{Domain: openDomain(t)}).DialContext
}

func TestListenerCloseEndsAcceptAndSparesItsStreams(t *testing.T) {
	listener := listen(t)
	accepted, failed := make(chan net.Conn), make(chan error)
	go func() {
		accepted <- must(listener.Accept())
		_, err := listener.Accept()
		failed <- err
	}()
	client := must(dialer(t)(t.Context(), "tcp", listener.Addr().String()))
	server := <-accepted
	wantErr(t, "Close", listener.Close(), nil)
	wantErr(t, "Accept", <-failed, net.ErrClosed)

	if client.LocalAddr().String() != server.RemoteAddr().String() || server.LocalAddr().String() != listener.Addr().String() {
		t.Errorf("the client is at %v, and the server at %v sees %v", client.LocalAddr(), server.LocalAddr(), server.RemoteAddr())
	}
	must(client.Write([]byte("still here")))
	wantErr(t, "the client's Close", client.Close(), nil)
	if got := string(must(io.ReadAll(server))); got != "still here" {
		t.Errorf("got %q", got)
	}
}

func TestHTTP(t *testing.T) {
	for _, tc := range []struct {
		name, protocol string
		tls            bool
	}{
		{"plain", "HTTP/1.1", false},
		{"TLS", "HTTP/1.1", true},
		{"HTTP2", "HTTP/2.0", true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			echo := func(w http.ResponseWriter, r *http.Request) { must(w.Write(must(io.ReadAll(r.Body)))) }
			server := &httptest.Server{Listener: listen(t), Config: &http.Server{Handler: http.HandlerFunc(echo)}}
			server.EnableHTTP2 = tc.protocol == "HTTP/2.0"
			if tc.tls {
				server.StartTLS()
			} else {
				server.Start()
			}
			defer server.Close()
			client := server.Client()
			client.Transport.(*http.Transport).DialContext = dialer(t)

			var requesters sync.WaitGroup
			for range 4 {
				requesters.Go(func() {
					for _, size := range []int{0, 10, 300 << 10, 5000} {
						want := noise(size)
						response, err := client.Post(server.URL, "application/octet-stream", bytes.NewReader(want))
						if err != nil {
							t.Error(err)
							return
						}
						got := must(io.ReadAll(response.Body))
						response.Body.Close()
						if !bytes.Equal(got, want) || response.Proto != tc.protocol || (response.TLS != nil) != tc.tls {
							t.Errorf("%d bytes came back as %d, by %s", size, len(got), response.Proto)
						}
					}
				})
			}
			requesters.Wait()
		})
	}
}

func TestAHandlerSeesTheIdentityOfASecuredEndpoint(t *testing.T) {
	authority := testenv.NewAuthority()
	inner := must(openDomain(t).Listen("127.0.0.1:0", fabric.ListenConfig{Conn: cm.Options{TLS: authority.Config("server")}}))
	greet := func(w http.ResponseWriter, r *http.Request) {
		must(w.Write(append(must(io.ReadAll(r.Body)), r.TLS.PeerCertificates[0].Subject.CommonName...)))
	}
	server := &httptest.Server{Listener: netconn.NewListener(inner, fabric.EndpointConfig{}), Config: &http.Server{Handler: http.HandlerFunc(greet)}}
	server.Start()
	defer server.Close()
	dialer := netconn.Dialer{Domain: openDomain(t), Config: fabric.EndpointConfig{Conn: cm.Options{TLS: authority.Config("client")}}}
	server.Client().Transport.(*http.Transport).DialContext = dialer.DialContext

	sent := noise(1 << 20)
	response, err := server.Client().Post(server.URL, "application/octet-stream", bytes.NewReader(sent))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if got := must(io.ReadAll(response.Body)); string(got) != string(sent)+"client" {
		t.Errorf("%d bytes came back, which end in %q", len(got), got[max(len(got)-10, 0):])
	}
}
