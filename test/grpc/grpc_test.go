// Package grpc_test runs gRPC over package netconn, and measures package rpc against it. It is a module of
// its own, so that programs which import ringfab never see gRPC.
package grpc_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/netconn"
)

func TestMain(m *testing.M) {
	if os.Getenv(serverMarker) != "" {
		serveBoth()
		return
	}
	goleak.VerifyTestMain(m)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func payload(n int) *pb.Payload {
	p := &pb.Payload{Body: make([]byte, n)}
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(p.Body)
	return p
}

// service echoes payloads. Its EmptyCall waits to be released.
type service struct {
	pb.UnimplementedTestServiceServer
	called, release chan struct{}
}

func (*service) UnaryCall(_ context.Context, r *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: r.Payload}, nil
}

func (*service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		r, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = stream.Send(&pb.StreamingOutputCallResponse{Payload: r.Payload})
		}
		if err != nil {
			return err
		}
	}
}

func (s *service) EmptyCall(ctx context.Context, _ *pb.Empty) (*pb.Empty, error) {
	s.called <- struct{}{}
	select {
	case <-s.release:
		return new(pb.Empty), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

type server struct {
	*grpc.Server
	*service
	domain *fabric.Domain
	addr   string
}

func openDomain(t *testing.T) *fabric.Domain {
	d := must(fabric.Open(fabric.Config{}))
	t.Cleanup(func() { d.Close() })
	return d
}

func serve(t *testing.T, addr string) server {
	s := server{Server: grpc.NewServer(), domain: openDomain(t)}
	s.service = &service{called: make(chan struct{}, 1), release: make(chan struct{})}
	listener := netconn.NewListener(must(s.domain.Listen(addr, fabric.ListenConfig{})), fabric.EndpointConfig{})
	s.addr = listener.Addr().String()
	pb.RegisterTestServiceServer(s.Server, s.service)
	go func() { _ = s.Serve(listener) }() // it fails in the test that kills it
	t.Cleanup(s.Stop)
	return s
}

func dial(t *testing.T, addr string) pb.TestServiceClient {
	dialer := &netconn.Dialer{Domain: openDomain(t)}
	conn := must(grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", addr)
		})))
	t.Cleanup(func() { conn.Close() })
	return pb.NewTestServiceClient(conn)
}

func mustEcho(t *testing.T, client pb.TestServiceClient, size int) {
	want := payload(size)
	got, err := client.UnaryCall(t.Context(), &pb.SimpleRequest{Payload: want}, grpc.WaitForReady(true))
	if !bytes.Equal(got.GetPayload().GetBody(), want.Body) || err != nil {
		t.Errorf("%d bytes came back as %d: %v", size, len(got.GetPayload().GetBody()), err)
	}
}

func TestConcurrentCalls(t *testing.T) {
	client := dial(t, serve(t, "127.0.0.1:0").addr)
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for _, size := range []int{0, 64, 40 << 10, 2 << 20, 64} {
				mustEcho(t, client, size)
			}
		})
	}
	callers.Wait()
}

func TestStreamInBothDirections(t *testing.T) {
	const messages = 300
	stream := must(dial(t, serve(t, "127.0.0.1:0").addr).FullDuplexCall(t.Context()))
	go func() { // a failure here shows in Recv
		for i := range messages {
			_ = stream.Send(&pb.StreamingOutputCallRequest{Payload: payload(i * i)})
		}
		_ = stream.CloseSend()
	}()
	for i := range messages {
		if got := must(stream.Recv()); !bytes.Equal(got.Payload.Body, payload(i*i).Body) {
			t.Fatalf("message %d came back changed", i)
		}
	}
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("the stream ended with %v", err)
	}
}

func TestDeadlineSparesTheConnection(t *testing.T) {
	client := dial(t, serve(t, "127.0.0.1:0").addr)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := client.EmptyCall(ctx, new(pb.Empty)); status.Code(err) != codes.DeadlineExceeded {
		t.Errorf("got %v", err)
	}
	mustEcho(t, client, 64)
}

func TestGracefulStopFinishesACall(t *testing.T) {
	s := serve(t, "127.0.0.1:0")
	go func() {
		<-s.called
		go close(s.release)
		s.GracefulStop()
		s.domain.Close()
	}()
	if _, err := dial(t, s.addr).EmptyCall(t.Context(), new(pb.Empty)); err != nil {
		t.Error(err)
	}
}

func TestClientOutlivesItsServer(t *testing.T) {
	s := serve(t, "127.6.6.6:0") // no other program picks a port on this address meanwhile
	client, killed := dial(t, s.addr), make(chan struct{})
	go func() {
		<-s.called
		s.domain.Close()
		close(killed)
	}()
	if _, err := client.EmptyCall(t.Context(), new(pb.Empty)); status.Code(err) != codes.Unavailable {
		t.Errorf("a call to a server that died gave %v", err)
	}
	<-killed
	serve(t, s.addr)
	mustEcho(t, client, 64)
}
