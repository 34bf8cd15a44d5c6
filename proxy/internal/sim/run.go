package sim

import (
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"time"

	"github.com/nearside/nearside/proxy/internal/sim/check"
)

const (
	// recovery is how long after the last fault errors are still excused.
	recovery = 5 * time.Second
	// patience is how long a request may wait once faults are over.
	patience = 30 * time.Second
)

// Outcome is what came of a run.
type Outcome struct {
	Operations, Hits, Faults int
	Violation                *check.Violation // nil if the promises were kept
	trace                    *trace
}

// Run runs the scenario.
func (sc Scenario) Run(start Start) Outcome { return sc.run(start, func(*workload) {}) }

func (sc Scenario) run(start Start, prepare func(*workload)) (o Outcome) {
	st := newStage(sc.setting, start)
	w := newWorkload(st, &sc)
	prepare(w)
	defer func() {
		if cause := recover(); cause != nil {
			st.truth.Fail(check.Service, "panic: %v\n%s", cause, debug.Stack())
		}
		o.Operations, o.Violation, o.trace = w.operations, st.truth.Violation, st.trace
	}()
	if sc.ActiveExpiry {
		for _, srv := range st.primaries() {
			srv.ExpireEvery(expireEvery)
		}
	}
	operate := func(n int) {
		n += w.operations
		st.run(10*time.Minute, func() bool { return w.operations >= n })
	}
	saboteur := newSaboteur(w)
	st.truth.KeepsJobs = sc.hasOnly(disconnects)
	if sc.hasOnly(harmless) {
		st.truth.MaxRoundTrip = 2 * (sc.Link.Delay + sc.Link.Jitter + sc.Lag)
		operate(sc.Operations)
		saboteur.stopped = true
		o.Faults = saboteur.count
	} else {
		st.truth.FaultsUntil = math.MaxInt64
		operate(sc.Operations)
		saboteur.stopped, o.Faults, w.think = true, saboteur.count, recovery/10
		st.run(2*longestFault, func() bool { return false })
		st.run(patience, saboteur.isQuiet)
		saboteur.retire()
		st.note("the faults are over")
		st.truth.FaultsUntil = st.world.Now() + recovery
		st.run(recovery-w.think, func() bool { return false })
		w.think = max(sc.Think, 10*time.Millisecond) // until all have woken from their long pauses
		st.run(recovery/10, func() bool { return false })
		w.think = sc.Think
		operate(sc.Operations / 20)
	}
	w.stopped = true
	st.run(patience, w.isOver)
	if c := w.busy(); c != nil {
		st.truth.Fail(check.Service, "#%d still awaits the reply to %s", c.conn.ID, c.OldestWaiting())
	}
	if sc.losesNoUpdate() {
		w.checkCounters()
	}
	o.Hits = st.hits()
	st.close()
	return o
}

// Explain shrinks a scenario that fails, and describes it with its last events.
func (sc Scenario) Explain(start Start, events int) string {
	small := sc.shrink(start)
	o := small.run(start, (*workload).record)
	return fmt.Sprintf("%v\nafter %d operations of %+v\n%s", o.Violation, o.Operations, small, o.trace.last(events))
}

// shrink takes away whatever the failure does not need. Any change makes a different run,
// so each is tried with a few seeds.
func (sc Scenario) shrink(start Start) Scenario {
	const tries = 6
	failure := sc.Run(start)
	for _, simplify := range sc.simplifications() {
		simpler := sc
		simplify(&simpler)
		simpler.fit()
		for range tries {
			if o := simpler.Run(start); o.Violation != nil && o.Violation.Promise == failure.Violation.Promise {
				sc = simpler
				break
			}
			simpler.Seed++
		}
	}
	return sc
}

func (sc Scenario) simplifications() []func(*Scenario) {
	all := []func(*Scenario){
		func(s *Scenario) { s.Proxies, s.Clients = 1, max(s.Clients/s.Proxies, 1) },
		func(s *Scenario) { s.Link.SplitChance, s.Near.SplitChance = 0, 0 },
		func(s *Scenario) { s.Link.Window, s.Near.Window = 0, 0 },
		func(s *Scenario) { s.Users = 1 },
		func(s *Scenario) { s.Databases = 1 },
		func(s *Scenario) { s.Impatient = false },
		func(s *Scenario) { s.Workers = min(s.Workers, 2) },
		func(s *Scenario) { s.Workers = 0 },
		func(s *Scenario) { s.Sentinel = false },
		func(s *Scenario) { s.Keys = 2 },
		func(s *Scenario) { s.Outsiders = min(s.Outsiders, 1) },
		func(s *Scenario) { s.Outsiders = 0 },
		func(s *Scenario) { s.Clients = min(s.Clients, 2) },
		func(s *Scenario) { s.Clients = 1 },
	}
	without := func(list []string, one string) []string {
		return slices.DeleteFunc(slices.Clone(list), func(other string) bool { return other == one })
	}
	for _, name := range sc.Faults {
		all = append(all, func(s *Scenario) { s.Faults = without(s.Faults, name) })
	}
	for _, line := range sc.Cache {
		all = append(all, func(s *Scenario) { s.Cache = without(s.Cache, line) })
	}
	for bit := range features {
		if sc.Features&(1<<bit) != 0 {
			all = append(all, func(s *Scenario) { s.Features &^= 1 << bit })
		}
	}
	return all
}
