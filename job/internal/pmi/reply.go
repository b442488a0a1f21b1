package pmi

import (
	"fmt"
	"strings"

	"github.com/ringfab/ringfab/op"
)

// reply is the fields of one line from the launcher, such as "cmd=get_result rc=0 value=x".
type reply map[string]string

// parseReply accepts only the command that is wanted, and only if that reports success.
func parseReply(line, want string) (reply, error) {
	r := reply{}
	for field := range strings.FieldsSeq(line) {
		// A word without a key is the rest of a message that has spaces.
		if key, value, ok := strings.Cut(field, "="); ok {
			r[key] = value
		}
	}
	if r["cmd"] != want {
		return nil, fmt.Errorf("%w: the launcher answered %.200q, want cmd=%s", op.ErrProtocol, line, want)
	}
	if rc, given := r["rc"]; given && rc != "0" {
		return nil, fmt.Errorf("%w: the launcher refused with %.200q", op.ErrProtocol, line)
	}
	return r, nil
}
