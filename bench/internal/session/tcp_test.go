package session

import (
	"slices"
	"testing"
	"time"

	"github.com/ringfab/ringfab/bench/internal/host"
)

func TestRetransmitsOfTheWarmUpAreLeftOut(t *testing.T) {
	accounts := []host.TCP{{RTT: 1, Retransmits: 5}, {RTT: 1, Retransmits: 7}}
	since := tcpReader(func() []host.TCP { return accounts }).start()
	accounts = []host.TCP{{RTT: 20, Retransmits: 6}, {RTT: 30, Retransmits: 9}}
	if rtts, retransmits := since(); retransmits != 3 || !slices.Equal(rtts, []time.Duration{20, 30}) {
		t.Errorf("RTTs %v and %d retransmits, want the later RTTs and 3", rtts, retransmits)
	}
}
