package fabric_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// relayAsBigEndian passes one direction of a connection on, but announces a
// big-endian host. It parses frames as one would, without the library's codec,
// so a header that was left unswapped derails it.
func relayAsBigEndian(to, from *net.TCPConn) error {
	defer to.CloseWrite() //nolint:errcheck // the other end may have gone
	control := make([]byte, 32)
	if _, err := io.ReadFull(from, control); err != nil {
		return err
	}
	binary.BigEndian.PutUint64(control[24:], 1)
	if _, err := to.Write(control); err != nil {
		return err
	}
	for {
		base := make([]byte, 16)
		if _, err := io.ReadFull(from, base); err != nil {
			return nil
		}
		size, flags := binary.BigEndian.Uint64(base[8:]), binary.BigEndian.Uint16(base[2:])
		if size > 1<<30 || flags&0x1c00 != 0 {
			return fmt.Errorf("the header %x is not big-endian", base)
		}
		if _, err := io.CopyN(to, io.MultiReader(bytes.NewReader(base), from), int64(size)); err != nil {
			return err
		}
	}
}

func TestMixedByteOrder(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		ctx, client, server := bounded(t), newEnd(t, config), newEnd(t, config)
		ln, relay := must(server.domain.Listen("127.0.0.1:0", fabric.ListenConfig{})), must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
		defer relay.Close()
		client.Endpoint = must(client.domain.PostDial(relay.Addr().(*net.TCPAddr).AddrPort(), client.config))
		near, far := must(relay.AcceptTCP()), must(net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(ln.Addr())))
		defer near.Close()
		defer far.Close()
		forward, backward := background(func() error { return relayAsBigEndian(far, near) }), background(func() error { return relayAsBigEndian(near, far) })
		server.Endpoint = must(ln.Accept(ctx, server.config))

		const number = 0x0102030405060708
		for _, size := range []int{100, 3 << 20} {
			sent, got, memory := pattern(size, 1), make([]byte, size), make([]byte, size)
			m := tagged(number, sent)
			m.Data, m.HasData, m.Level = number+1, true, op.Delivered
			check(t, server.PostRecvMsg(forTag(number, 0, 1, got)))
			check(t, client.SendMsg(ctx, m))
			if c := expect(t, server.cq, op.Recv, 1); c.Tag != number || c.Data != number+1 || !bytes.Equal(got, sent) {
				t.Fatalf("the message arrived as %+v", c)
			}
			whole := must(server.RegisterWith(memory, anyAccess, mr.Options{VirtualAddress: true})).Remote()
			halves := []mr.Remote{must(whole.Range(0, 50)), must(whole.Range(50, whole.Len-50))}
			check(t, client.WriteMsg(ctx, rma.Write{Bufs: [][]byte{sent}, Remotes: halves, Data: number, HasData: true}))
			clear(got)
			check(t, client.ReadMsg(ctx, rma.Read{Bufs: [][]byte{got}, Remotes: halves}))
			if c := expect(t, server.cq, op.RemoteWrite, 0); c.Data != number || !bytes.Equal(got, sent) {
				t.Fatalf("the write arrived as %+v", c)
			}
			file := []mr.Remote{server.serve(within(newFile(t, nil), 0, size))}
			check(t, client.WriteMsg(ctx, rma.Write{File: newFile(t, sent), Remotes: file, Level: op.Durable}))
			clear(got)
			check(t, client.Read(ctx, got, file[0]))
			wantSame(t, got, sent)
		}
		word := []uint64{number}
		region := must(server.Register(bytesOf(word), anyAccess))
		old := must(client.Atomic(ctx, rma.Atomic{Op: rma.Add, Operand: 0xf8, Remote: region.Remote()}))
		if check(t, region.Close()); old != number || word[0] != number+0xf8 {
			t.Errorf("the word went from %#x to %#x", old, word[0])
		}
		floats, before := []float32{1.5, 2.5}, make([]float32, 2)
		vector := must(server.Register(mr.Bytes(floats), anyAccess))
		must(client.Atomic(ctx, rma.Atomic{Op: rma.Multiply, Operands: []float32{2, 3}, Results: before, Remote: vector.Remote()}))
		if check(t, vector.Close()); before[1] != 2.5 || floats[1] != 7.5 {
			t.Errorf("the floats went from %v to %v", before, floats)
		}
		wantErr(t, client.Write(ctx, []byte{1}, region.Remote()), op.ErrBadKey)
		check(t, errors.Join(client.Shutdown(ctx), forward(), backward()))
	})
}
