package rpc

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/ringfab/ringfab/op"
)

// Codec turns values into bytes and back. It is given pointers. What Marshal returns is the
// library's from then on, and Unmarshal must not keep data.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// Method is a method with a type for its request and one for its reply. Declare it once, for both sides.
type Method[In, Out any] struct {
	_ [0]func()

	Name  string
	Codec Codec // package encoding/json by default
}

// Call is [Client.Call] with values.
func (m Method[In, Out]) Call(ctx context.Context, c *Client, in *In, loans ...Loan) (*Out, error) {
	request, err := m.codec().Marshal(in)
	if err != nil {
		return nil, notSent(fmt.Errorf("call %q: %w: encode the request: %w", m.Name, op.ErrInvalid, err))
	}
	room := getBuffer(maxMessage)
	defer room.free()
	reply, err := c.Call(ctx, m.Name, request, room.bytes, loans...)
	if err != nil {
		return nil, err
	}
	out := new(Out)
	if err := m.codec().Unmarshal(reply, out); err != nil {
		return nil, outcomeUnknown(fmt.Errorf("call %q: decode the reply: %w", m.Name, err))
	}
	return out, nil
}

// Handler returns the handler to register under m.Name. If a request cannot be decoded,
// f is not called, and the caller gets an [*Error] with the code 0.
func (m Method[In, Out]) Handler(f func(ctx context.Context, r *Request, in *In) (*Out, error)) Handler {
	return func(ctx context.Context, r *Request) ([]byte, error) {
		in := new(In)
		if err := m.codec().Unmarshal(r.Body, in); err != nil {
			return nil, fmt.Errorf("decode the request: %w", err)
		}
		out, err := f(ctx, r, in)
		if err != nil {
			return nil, err
		}
		reply, err := m.codec().Marshal(out)
		if err != nil {
			return nil, fmt.Errorf("encode the reply: %w", err)
		}
		return reply, nil
	}
}

func (m Method[In, Out]) codec() Codec {
	if m.Codec == nil {
		return jsonCodec{}
	}
	return m.Codec
}

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }
