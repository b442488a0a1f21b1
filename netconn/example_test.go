package netconn_test

import (
	"fmt"
	"io"
	"net/http"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/netconn"
)

// An HTTP server and its client, both on one domain.
func Example() {
	domain, err := fabric.Open(fabric.Config{})
	if err != nil {
		panic(err)
	}
	defer domain.Close()

	listener, err := domain.Listen("127.0.0.1:0", fabric.ListenConfig{})
	if err != nil {
		panic(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "hello from", r.URL.Path)
	})}
	go func() { _ = server.Serve(netconn.NewListener(listener, fabric.EndpointConfig{})) }()
	defer server.Close()

	dialer := &netconn.Dialer{Domain: domain}
	client := &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}}
	response, err := client.Get("http://" + listener.Addr().String() + "/ring")
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		panic(err)
	}
	fmt.Printf("%s", body)
	// Output: hello from /ring
}
