package sim

import (
	"fmt"
	"strings"

	"github.com/nearside/nearside/proxy/internal/sim/check"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// trace is the events of a run, in words.
type trace struct{ events []string }

// last returns the last n events.
func (t *trace) last(n int) string {
	return strings.Join(t.events[max(len(t.events)-n, 0):], "\n")
}

// record starts a trace. It does not change the run.
func (st *stage) record() {
	st.trace = &trace{}
	st.world.OnDelivery = func(to *world.Conn, p []byte, end error) {
		what := check.Describe(p)
		if end != nil {
			what = "(" + end.Error() + ")"
		}
		st.note(fmt.Sprintf("#%-3d %7s → %-7s %s", to.ID, to.Peer().Machine().Name, to.Machine().Name, what))
	}
}

func (st *stage) note(event string) {
	if st.trace != nil && st.truth.Violation == nil {
		st.trace.events = append(st.trace.events, fmt.Sprintf("%12v  %s", st.truth.Elapsed(st.world.Now()), event))
	}
}
