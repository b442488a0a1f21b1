package fabric_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// In these examples, must and fatalIf end the program on an error.
func fatalIf(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// connectPair stands in for two processes.
func connectPair(dom *fabric.Domain, config fabric.EndpointConfig) (client, server *fabric.Endpoint) {
	ctx := context.Background()
	ln := must(dom.Listen("127.0.0.1:0", fabric.ListenConfig{}))
	defer ln.Close()
	accepted := make(chan *fabric.Endpoint)
	go func() { accepted <- must(ln.Accept(ctx, config)) }()
	return must(dom.Dial(ctx, ln.Addr().String(), config)), <-accepted
}

func Example_blockingCalls() {
	ctx := context.Background()
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	client, server := connectPair(dom, fabric.EndpointConfig{})

	fatalIf(client.Send(ctx, []byte("ping")))
	fatalIf(client.Shutdown(ctx))

	buf := make([]byte, 64)
	n, err := server.Recv(ctx, buf)
	fmt.Println(string(buf[:n]), err)
	_, err = server.Recv(ctx, buf)
	fmt.Println(err)
	// Output:
	// ping <nil>
	// connection shut down
}

func Example_posts() {
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	cq := must(dom.NewCQ(fabric.CQConfig{}))
	client, server := connectPair(dom, fabric.EndpointConfig{Queues: fabric.Queues{CQ: cq}})

	fatalIf(server.PostRecv(make([]byte, 64), 1))
	fatalIf(client.PostSend([]byte("ping"), 2))

	var done [8]op.Completion
	for pending := 2; pending > 0; {
		n := must(cq.Wait(context.Background(), done[:]))
		for _, c := range done[:n] {
			fmt.Println(c.Kind, c.ID, c.Len, c.Err)
		}
		pending -= n
	}
	// Output:
	// send 2 4 <nil>
	// recv 1 4 <nil>
}

func Example_remoteMemory() {
	ctx := context.Background()
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	client, server := connectPair(dom, fabric.EndpointConfig{})

	region := must(server.Register([]byte("........"), mr.RemoteRead|mr.RemoteWrite))
	remote := region.Remote() // a real server sends this to its client

	fatalIf(client.Write(ctx, []byte("abc"), must(remote.Range(2, 3))))
	buf := make([]byte, 8)
	fatalIf(client.Read(ctx, buf, remote))
	fmt.Println(string(buf))

	fatalIf(region.Close())
	fmt.Println(client.Read(ctx, buf, remote))
	// Output:
	// ..abc...
	// remote access refused: no such key
}

func ExampleEndpoint_Atomic() {
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	client, server := connectPair(dom, fabric.EndpointConfig{})

	word := must(mr.Alloc(8))
	defer word.Free()
	region := must(server.Register(word.Bytes(), mr.RemoteAtomic))
	defer region.Close()

	for range 3 {
		fmt.Println(must(client.Atomic(context.Background(), rma.Atomic{Op: rma.Add, Operand: 10, Remote: region.Remote()})))
	}
	// Output:
	// 0
	// 10
	// 20
}

func ExampleRDM() {
	ctx := context.Background()
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	a, b := must(dom.OpenRDM("127.0.0.1:0", fabric.RDMConfig{})), must(dom.OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))

	to := must(a.Insert(b.Addr()))
	fatalIf(a.SendMsg(ctx, to, msg.Send{Bufs: [][]byte{[]byte("one")}, Tagged: true, Tag: 1}))
	fatalIf(a.SendMsg(ctx, to, msg.Send{Bufs: [][]byte{[]byte("two")}, Tagged: true, Tag: 2}))

	buf := make([]byte, 64)
	c := must(b.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{buf}, Tagged: true, Tag: 2}))
	from, _ := b.Lookup(c.Peer)
	fmt.Println(string(buf[:c.Len]), from == a.Addr())
	// Output: two true
}

// One function serves both kinds of endpoint.
func ExampleLink() {
	ctx := context.Background()
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	greet := func(near, far fabric.Link) {
		fatalIf(near.Send(ctx, []byte("hello")))
		buf := make([]byte, 64)
		fmt.Println(string(buf[:must(far.Recv(ctx, buf))]))
	}

	client, server := connectPair(dom, fabric.EndpointConfig{})
	greet(client.Link(), server.Link())

	a, b := must(dom.OpenRDM("127.0.0.1:0", fabric.RDMConfig{})), must(dom.OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
	greet(a.Link(must(a.Insert(b.Addr()))), b.Link(must(b.Insert(a.Addr()))))
	// Output:
	// hello
	// hello
}

func ExampleDomain_RegisterFile() {
	ctx := context.Background()
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	client, _ := connectPair(dom, fabric.EndpointConfig{})

	file := must(os.CreateTemp("", "blocks"))
	defer func() { fatalIf(os.Remove(file.Name())) }()
	defer file.Close()
	region := must(dom.RegisterFile(mr.FileRange{File: file, Len: 1 << 20}, mr.RemoteWrite, mr.Options{}))
	defer region.Close()

	fatalIf(client.WriteMsg(ctx, rma.Write{Bufs: [][]byte{[]byte("synced")}, Remotes: []mr.Remote{region.Remote()}, Level: op.Durable}))
	fmt.Println(string(must(os.ReadFile(file.Name()))))
	// Output: synced
}

// Both sides show a certificate, as with net/http.
func Example_mutualTLS() {
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	ctx := context.Background()
	serverTLS, clientTLS := authority.Config("server"), authority.Config("client") // ordinary *tls.Config values

	ln := must(dom.Listen("127.0.0.1:0", fabric.ListenConfig{Conn: cm.Options{TLS: serverTLS}}))
	accepted := make(chan *fabric.Endpoint)
	go func() { accepted <- must(ln.Accept(ctx, fabric.EndpointConfig{})) }()
	client := must(dom.Dial(ctx, ln.Addr().String(), fabric.EndpointConfig{Conn: cm.Options{TLS: clientTLS}}))

	for _, end := range []*fabric.Endpoint{client, <-accepted} {
		fmt.Println("talking to", end.TLS().PeerCertificates[0].Subject.CommonName)
	}
	// Output:
	// talking to server
	// talking to client
}

// A server stops without losing a request.
func ExampleEndpoint_Drain() {
	ctx := context.Background()
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	client, server := connectPair(dom, fabric.EndpointConfig{})

	fatalIf(client.Send(ctx, []byte("in time")))
	fatalIf(server.Drain(ctx))
	fmt.Println(errors.Is(client.Send(ctx, []byte("too late")), op.ErrDraining))

	buf := make([]byte, 64)
	for n, err := server.Recv(ctx, buf); err == nil; n, err = server.Recv(ctx, buf) {
		fmt.Println(string(buf[:n]))
	}
	// Output:
	// true
	// in time
}

func ExampleRecvQueue() {
	ctx := context.Background()
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	cq := must(dom.NewCQ(fabric.CQConfig{}))
	queue := must(dom.NewRecvQueue(fabric.RecvQueueConfig{CQ: cq}))

	// One buffer takes the messages of every connection.
	fatalIf(queue.PostRecvMsg(msg.Recv{Bufs: [][]byte{make([]byte, 1<<20)}, Multi: true}))
	for _, text := range []string{"first", "second"} {
		client, _ := connectPair(dom, fabric.EndpointConfig{Queues: fabric.Queues{RecvQueue: queue}})
		fatalIf(client.Send(ctx, []byte(text)))
		var done [1]op.Completion
		must(cq.Wait(ctx, done[:]))
		fmt.Println(string(done[0].Buf))
	}
	// Output:
	// first
	// second
}

func ExampleEQ() {
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	eq := must(dom.NewEQ())
	ln := must(dom.Listen("127.0.0.1:0", fabric.ListenConfig{EQ: eq}))
	client := must(dom.PostDial(ln.Addr(), fabric.EndpointConfig{EQ: eq, Data: []byte("version 1")}))
	defer client.Close()

	var events [1]fabric.Event
	for range 2 {
		must(eq.Wait(context.Background(), events[:]))
		e := events[0]
		if e.Kind == fabric.EventRequest {
			fmt.Printf("request with %q\n", e.Data)
			fatalIf(e.Request.Reject([]byte("too old")))
		} else if rejection, ok := errors.AsType[*cm.RejectedError](e.Err); ok {
			fmt.Printf("rejected with %q\n", rejection.Data)
		}
	}
	// Output:
	// request with "version 1"
	// rejected with "too old"
}

func ExampleCounter() {
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	cq, writes := must(dom.NewCQ(fabric.CQConfig{})), dom.NewCounter()
	client, server := connectPair(dom, fabric.EndpointConfig{Queues: fabric.Queues{CQ: cq, Counters: fabric.Counters{Write: writes}}})

	remote := must(server.Register(make([]byte, 8), mr.RemoteWrite)).Remote()
	for range 100 {
		fatalIf(client.PostWriteMsg(rma.Write{Bufs: [][]byte{[]byte("value")}, Remotes: []mr.Remote{remote}, Silent: true}))
	}
	fatalIf(writes.Wait(context.Background(), 100))
	fmt.Println(writes.Value())
	// Output: 100 0
}

func ExampleEndpoint_Probe() {
	ctx := context.Background()
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	client, server := connectPair(dom, fabric.EndpointConfig{})
	fatalIf(client.Send(ctx, []byte("of any length")))

	found, claim, err := server.Probe(ctx, msg.Recv{})
	fatalIf(err)
	buf := make([]byte, found.Len)
	must(server.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{buf}, Claim: claim}))
	fmt.Println(string(buf))
	// Output: of any length
}

func ExampleEndpoint_Atomic_vector() {
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	client, server := connectPair(dom, fabric.EndpointConfig{})
	sums := []float64{1, 2}
	region := must(server.Register(mr.Bytes(sums), mr.RemoteAtomic))

	old := make([]float64, 2)
	must(client.Atomic(context.Background(), rma.Atomic{Op: rma.Add, Remote: region.Remote(), Operands: []float64{0.5, 10}, Results: old}))
	fmt.Println(old, sums)
	// Output: [1 2] [1.5 12]
}

func ExampleTrigger() {
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	client, server := connectPair(dom, fabric.EndpointConfig{Queues: fabric.Queues{CQ: must(dom.NewCQ(fabric.CQConfig{}))}})

	ready, note := dom.NewCounter(), make([]byte, 5)
	fatalIf(client.After(ready, 1).PostSendMsg(msg.Send{Bufs: [][]byte{note}}))
	copy(note, "later") // the send has not read it yet
	ready.Add(1)

	buf := make([]byte, 64)
	n := must(server.Recv(context.Background(), buf))
	fmt.Println(string(buf[:n]))
	// Output: later
}

func ExampleOpenScalable() {
	ctx := context.Background()
	first, second := must(fabric.Open(fabric.Config{})), must(fabric.Open(fabric.Config{}))
	defer first.Close()
	defer second.Close()
	server := must(fabric.OpenScalable("127.0.0.1:0", fabric.RDMConfig{}, []fabric.ScalableContext{{Domain: first}, {Domain: second}}))

	client := must(first.OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
	fatalIf(client.Send(ctx, must(client.InsertScalable(server[0].Addr(), 1)), []byte("for the second core")))

	buf := make([]byte, 64)
	n, _, err := server[1].Recv(ctx, buf)
	fmt.Println(string(buf[:n]), err)
	// Output: for the second core <nil>
}
