//go:build !linux

package pmi

import "github.com/ringfab/ringfab/op"

func claim(int) (Conn, error) { return nil, op.ErrUnsupported }
