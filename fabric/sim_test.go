package fabric_test

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ringfab/ringfab/internal/testenv"
)

// simAction is something that a program, or the network, may do next.
type simAction struct {
	weight int
	do     func(*simWorld)
}

var (
	simTraffic = []simAction{
		{24, (*simWorld).send},
		{24, (*simWorld).recv},
		{8, (*simWorld).write},
		{8, (*simWorld).read},
		{2, (*simWorld).burst},
		{14, (*simWorld).progress},
		{10, (*simWorld).pollOne},
		{10, (*simWorld).pollEveryone},
		{3, (*simWorld).drain},
		{3, (*simWorld).tick},
	}
	simExtended = []simAction{{5, (*simWorld).atomic}, {6, (*simWorld).bulk}, {3, (*simWorld).vector}, {1, (*simWorld).count}}
	simCancels  = []simAction{
		{12, (*simWorld).cancelAny}, {3, (*simWorld).blockingSend}, {4, (*simWorld).blockingRecv},
		{1, (*simWorld).blockingWrite}, {1, (*simWorld).blockingRead}, {2, (*simWorld).flush}, {3, (*simWorld).blockingBulk},
		{4, (*simWorld).probe},
	}
	simRefusals = []simAction{{2, (*simWorld).closeRegion}, {1, (*simWorld).badWrite}, {1, (*simWorld).badRead}, {1, (*simWorld).failDisk}}
	simShutdown = []simAction{{2, (*simWorld).shutDownAny}}
	simAborts   = []simAction{{1, (*simWorld).closeEnd}, {1, (*simWorld).reset}, {1, (*simWorld).tamper}, {1, (*simWorld).outwait}, {2, (*simWorld).flush}}
)

// Troubles come apart as well as together, since each one that is present
// excuses failures that another may have caused.
var (
	simOneTrouble   = rapid.SampledFrom([][]simAction{simCancels, simShutdown, simRefusals, simAborts, nil})
	simAllButAborts = slices.Concat(simCancels, simRefusals, simShutdown)
	simEveryTrouble = rapid.SampledFrom([][]simAction{slices.Concat(simAllButAborts, simAborts), simAllButAborts})
)

// simScript decides a whole run. Each step is the seed of one action and of the
// weather during it, so that steps can be dropped to shrink a failure.
type simScript struct {
	setup   simSetup
	actions []simAction
	steps   []uint64
}

func simScripts(stock bool, troubles *rapid.Generator[[]simAction]) *rapid.Generator[simScript] {
	return rapid.Custom(func(t *rapid.T) simScript {
		actions := slices.Concat(simTraffic, troubles.Draw(t, "troubles"))
		if !stock {
			actions = append(actions, simExtended...)
		}
		oneOf := func(label string, values ...int) int { return rapid.SampledFrom(values).Draw(t, label) }
		setup := simSetup{
			Weather: simWeather{
				SocketBuffer: oneOf("socket buffer", 64<<10, 4<<10, 1<<20, 20<<10),
				ShortPercent: oneOf("short", 0, 30, 90),
				DelayPercent: oneOf("delay", 0, 30, 70),
				CopiesLoans:  rapid.Bool().Draw(t, "copies loans"),
			},
			Stock:        stock,
			Clients:      oneOf("clients", 1, 2),
			SharedQueue:  rapid.Bool().Draw(t, "shared queue"),
			Backlog:      oneOf("backlog", 16<<10, 128<<10, 40<<10, 4<<20),
			CQSize:       oneOf("CQ size", 4096, 64, 3),
			ZeroCopyFrom: oneOf("zero copy from", -1, 16<<10, 64<<10),
			Spinning:     rapid.Bool().Draw(t, "spinning"),
			Lanes:        rapid.SampledFrom([]simLanes{simLanesOpen, simLanesOnDemand, simLanesOpen, simLanesRefused}).Draw(t, "lanes"),
			Rails:        oneOf("rails", 0, 2, 0, 1, 3),
			Files:        rapid.Bool().Draw(t, "files"),
			Fences:       oneOf("fences", 0, 1, 0) == 1, // not always, since they excuse waits
			SharedDepth:  oneOf("shared depth", 0, 0, 4096, 0, 12),
			TLS:          oneOf("TLS", 0, 0, 0, 1, 0, 0) == 1, // seldom, since its handshakes take long
		}
		// Drawn slices are short. Nested, they come to about a hundred steps.
		nested := rapid.SliceOf(rapid.SliceOf(rapid.SliceOf(rapid.Uint64()))).Draw(t, "steps")
		script := simScript{setup: setup, actions: actions}
		salt := rapid.Uint64().Draw(t, "salt") // drawn numbers are often small, and would repeat
		for _, step := range slices.Concat(slices.Concat(nested...)...) {
			script.steps = append(script.steps, step^salt)
		}
		return script
	})
}

// GoString keeps a failure's report short. The story that follows says more.
func (simScript) GoString() string { return "see below" }

// run plays the script, checks every promise, and returns the story.
func (s simScript) run(t rapid.TB) []string {
	w := newSimWorld(t, s.setup)
	defer w.closeIfFailed()
	w.build()
	var lots []func(*simWorld)
	for _, action := range s.actions {
		lots = append(lots, slices.Repeat([]func(*simWorld){action.do}, action.weight)...)
	}
	for _, step := range s.steps {
		w.reseed(step, 1)
		simPick(w.random, lots...)(w)
		w.checkStep()
	}
	w.reseed(0, 2)
	w.finish()
	return w.trace
}

// TestSimulation checks the library's promises on a simulated network. For a
// long run, add -rapid.checks=5000 -timeout=0. A failure prints the
// -rapid.seed that replays it.
func TestSimulation(t *testing.T) {
	t.Parallel() // it has no descriptors to leak, and TestMain looks for goroutines
	for _, tc := range []struct {
		name    string
		scripts *rapid.Generator[simScript]
	}{
		{"extended/one trouble", simScripts(false, simOneTrouble)},
		{"extended/every trouble", simScripts(false, simEveryTrouble)},
		{"stock/one trouble", simScripts(true, simOneTrouble)},
		{"stock/every trouble", simScripts(true, simEveryTrouble)},
	} {
		t.Run(tc.name, rapid.MakeCheck(func(t *rapid.T) { tc.scripts.Draw(t, "script").run(t) }))
	}
}

func TestSimulationReplaysExactly(t *testing.T) {
	testenv.CheckLeaks(t)
	for seed := range 12 {
		script := simScripts(seed%3 == 0, simEveryTrouble).Example(seed)
		if first, second := script.run(t), script.run(t); !slices.Equal(first, second) {
			t.Fatalf("one script told two stories:\n%q\n%q", first, second)
		}
	}
}

// With every post in a form that only the general path takes, a script tells the same story.
func TestSimulationAgreesOnBothPaths(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		script := simScripts(rapid.Bool().Draw(t, "stock"), simOneTrouble).Draw(t, "script")
		fast := script.run(t)
		script.setup.General = true
		for i, line := range script.run(t) {
			if i >= len(fast) || line != fast[i] {
				t.Fatalf("the general path has %q, but the fast one:\n%s", line, strings.Join(fast[max(i-40, 0):min(i+1, len(fast))], "\n"))
			}
		}
	})
}
