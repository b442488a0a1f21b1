package rpc

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
)

// This file is the wire format, which docs/rpc.md describes. Numbers are big-endian.

const (
	magic   = "frpc"
	version = 1

	// maxMessage bounds a client's message. A request that would not fit is lent instead.
	maxMessage = 16 << 10
	maxMethod  = math.MaxUint8
	maxMeta    = 4 << 10
	maxLoans   = 16
	maxText    = 4 << 10
	maxWindow  = 1 << 16
	maxSize    = min(math.MaxInt, 1<<40)

	termsSize  = len(magic) + 1 + 8
	cancelSize = 1 + 8
	headerSize = cancelSize + 8 + 8 + 1 + 2 + 1
	loanSize   = mr.RemoteSize + 1
	codeSize   = 4
)

// terms are an end's private data in the handshake. The client names the newest version that it
// speaks, and the server the one that both will.
type terms struct {
	version uint8
	// limit is, from a client, the largest reply that it takes. From a server it is
	// the window: how many calls may be unanswered.
	limit int
}

func (t terms) encode() []byte {
	return binary.BigEndian.AppendUint64(append([]byte(magic), t.version), uint64(t.limit))
}

// decodeTerms passes over what a later version has added.
func decodeTerms(b []byte) (terms, error) {
	if len(b) < termsSize || !bytes.HasPrefix(b, []byte(magic)) {
		return terms{}, violation("the peer does not use package rpc")
	}
	t := terms{b[len(magic)], clamp(binary.BigEndian.Uint64(b[len(magic)+1:]))}
	if t.version == 0 || t.limit == 0 {
		return terms{}, violation("rpc version %d with a limit of %d", t.version, t.limit)
	}
	return t, nil
}

func clamp(size uint64) int { return int(min(size, maxSize)) }

// kind is the first byte of a client's message.
type kind uint8

const (
	inlineCall kind = iota + 1 // its request is in the message
	lentCall                   // the server reads its request
	cancelCall
	expireCall // a cancel by the deadline
)

func (k kind) cancels() bool { return k == cancelCall || k == expireCall }

// grant is a loan, as the server sees it.
type grant struct {
	remote mr.Remote
	access mr.Access
}

// message is what a client sends. A cancel has only a kind and an id.
type message struct {
	kind    kind
	id      uint64
	timeout time.Duration // 0 for none
	room    int           // in the caller's buffer for the reply
	method  string        // when it is sent
	name    []byte        // when it has arrived
	meta    []byte
	loans   []grant
	body    []byte    // of an inlineCall
	lent    mr.Remote // of a lentCall
}

// inlineSize is the length that m would have as an inlineCall.
func (m *message) inlineSize() int {
	return headerSize + len(m.method) + len(m.meta) + len(m.loans)*loanSize + len(m.body)
}

func (m *message) append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(append(b, byte(m.kind)), m.id)
	if m.kind.cancels() {
		return b
	}
	b = binary.BigEndian.AppendUint64(b, uint64(m.timeout))
	b = binary.BigEndian.AppendUint64(b, uint64(m.room))
	b = binary.BigEndian.AppendUint16(append(b, byte(len(m.method))), uint16(len(m.meta)))
	b = append(append(append(b, byte(len(m.loans))), m.method...), m.meta...)
	for _, loan := range m.loans {
		b = append(appendRemote(b, loan.remote), byte(loan.access))
	}
	if m.kind == lentCall {
		return appendRemote(b, m.lent)
	}
	return append(b, m.body...)
}

// decode fills a blank message, whose bytes then lie in b.
func (m *message) decode(b []byte) error {
	if len(b) < cancelSize {
		return violation("an rpc message of %d bytes", len(b))
	}
	m.kind, m.id = kind(b[0]), binary.BigEndian.Uint64(b[1:])
	switch {
	case m.kind.cancels() && len(b) == cancelSize:
		return nil
	case (m.kind != inlineCall && m.kind != lentCall) || len(b) < headerSize:
		return violation("an rpc message of kind %d with %d bytes", m.kind, len(b))
	}
	m.timeout = time.Duration(min(binary.BigEndian.Uint64(b[9:]), math.MaxInt64))
	m.room = clamp(binary.BigEndian.Uint64(b[17:]))
	method, meta, loans := int(b[25]), int(binary.BigEndian.Uint16(b[26:])), int(b[28])
	b = b[headerSize:]
	rest := len(b) - method - meta - loans*loanSize
	if method == 0 || meta > maxMeta || loans > maxLoans || rest < 0 || (m.kind == lentCall && rest != mr.RemoteSize) {
		return violation("a call of %d bytes, with a name of %d, metadata of %d, and %d loans", headerSize+len(b), method, meta, loans)
	}
	m.name, m.meta, b = b[:method], b[method:method+meta], b[method+meta:]
	if loans > 0 {
		m.loans = make([]grant, loans)
	}
	for i := range m.loans {
		m.loans[i], b = grant{decodeRemote(b), mr.Access(b[mr.RemoteSize])}, b[loanSize:]
		if m.loans[i].remote.Len > math.MaxInt64 {
			return violation("a loan of %d bytes", m.loans[i].remote.Len)
		}
	}
	if m.kind == lentCall {
		m.lent = decodeRemote(b)
	} else {
		m.body = b
	}
	return nil
}

func appendRemote(b []byte, r mr.Remote) []byte {
	b, _ = r.AppendBinary(b) // it never fails
	return b
}

func decodeRemote(b []byte) (r mr.Remote) {
	_ = r.UnmarshalBinary(b[:mr.RemoteSize]) // only the length could be wrong
	return r
}

// status is how a call has ended at the server.
type status uint8

const (
	succeeded status = iota
	failed           // the body is a code and a text; that of each later status is a text
	unknownMethod
	overloaded
	draining
	requestTooLarge
	requestLost // the server could not read it
	panicked
	expired
	replyTooLarge
	overloadedLate // once the handler had begun

	lastStatus = overloadedLate
)

// failures says what the statuses after failed mean to a caller.
var failures = [lastStatus + 1]struct {
	cause   error
	outcome func(cause error) error
}{
	unknownMethod:   {ErrUnknownMethod, notSent},
	overloaded:      {ErrOverloaded, notSent},
	draining:        {errDraining, notSent},
	requestTooLarge: {ErrTooLarge, notSent},
	requestLost:     {op.ErrAccess, notSent},
	panicked:        {ErrPanic, outcomeUnknown},
	expired:         {context.DeadlineExceeded, outcomeUnknown},
	replyTooLarge:   {ErrTooLarge, outcomeUnknown},
	overloadedLate:  {ErrOverloaded, outcomeUnknown},
}

// answer is the server's one word on a call.
type answer struct {
	status status
	body   []byte
}

func explain(s status, format string, args ...any) answer {
	return answer{s, appendText(nil, fmt.Sprintf(format, args...))}
}

func encodeError(e *Error) answer {
	return answer{failed, appendText(binary.BigEndian.AppendUint32(nil, e.Code), e.Text)}
}

// appendText cuts between characters.
func appendText(b []byte, text string) []byte {
	if len(text) > maxText {
		text = strings.ToValidUTF8(text[:maxText], "")
	}
	return append(b, text...)
}

// err takes an answer that its notice has allowed.
func (a answer) err() error {
	switch f := failures[a.status]; {
	case a.status == succeeded:
		return nil
	case a.status == failed:
		return &Error{Code: binary.BigEndian.Uint32(a.body), Text: string(a.body[codeSize:])}
	case len(a.body) == 0:
		return f.outcome(f.cause)
	default:
		return f.outcome(fmt.Errorf("%w: %s", f.cause, a.body))
	}
}

// notice goes ahead of any answer but a reply that fits the caller's buffer. It is the CQ data of an empty message.
type notice struct {
	status status
	length int // of the body, which follows unless it is empty
}

const statusShift = 56

func (n notice) encode() uint64 { return uint64(n.status)<<statusShift | uint64(n.length) }

func decodeNotice(data uint64, maxReply int) (notice, error) {
	s, length := status(data>>statusShift), data&(1<<statusShift-1)
	least, most := 0, maxText
	switch s {
	case succeeded:
		most = maxReply
	case failed:
		least, most = codeSize, codeSize+maxText
	}
	if s > lastStatus || length < uint64(least) || length > uint64(most) {
		return notice{}, violation("an rpc answer of status %d with %d bytes", s, length)
	}
	return notice{s, int(length)}, nil
}
