package sim

import (
	"fmt"
	"strings"

	"github.com/nearside/nearside/proxy/internal/sim/check"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// trace is the events of a run in words, from the call of start until the first violation. Recording does not
// change the run.
type trace struct {
	world     *world.World
	checker   *check.Checker
	recording bool
	events    []string
}

// start begins to record every delivery on the network, and every note.
func (t *trace) start() {
	t.recording = true
	t.world.OnDelivery = t.noteDelivery
}

func (t *trace) noteDelivery(to *world.Conn, data []byte, end error) {
	what := check.Describe(data)
	if end != nil {
		what = "(" + end.Error() + ")"
	}
	t.note(fmt.Sprintf("#%-3d %7s → %-7s %s", to.ID, to.Peer().Machine().Name, to.Machine().Name, what))
}

func (t *trace) note(event string) {
	if t.recording && t.checker.Violation == nil {
		t.events = append(t.events, fmt.Sprintf("%12v  %s", t.checker.Elapsed(t.world.Now()), event))
	}
}

// last returns the last n events, one to a line.
func (t *trace) last(n int) string {
	return strings.Join(t.events[max(len(t.events)-n, 0):], "\n")
}
