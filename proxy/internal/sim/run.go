package sim

import (
	"math"
	"runtime/debug"
	"slices"
	"time"

	"github.com/nearside/nearside/proxy/internal/sim/check"
)

const (
	// recoveryTime is how long after the last fault errors are still excused.
	recoveryTime = 5 * time.Second
	// replyTimeout is how long a request may wait once faults are over.
	replyTimeout = 30 * time.Second
	// longestPhase ends a phase whose operations do not get sent, because its clients are stuck.
	longestPhase = 10 * time.Minute
	// expireEvery is the period of Redis's active expiry.
	expireEvery = 100 * time.Millisecond
)

// Outcome is what came of a random run.
type Outcome struct {
	Operations, Hits, Faults int
	Spared                   int              // under ttl-slack
	Violation                *check.Violation // nil if the promises were kept
}

// randomRun is one run of a Scenario. Its clients send requests while faults are injected. Then the faults
// end, and service must be flawless again. Last the clients stop, and every request must get its reply.
type randomRun struct {
	*system
	scenario *Scenario
	workload *workload
	clients  []*randomClient
	pools    []*poolClient
}

// newRandomRun prepares a run, in which no time has passed yet.
func newRandomRun(sc Scenario, start Start) *randomRun {
	sys := newSystem(sc.setup, start)
	r := &randomRun{system: sys, scenario: &sc, workload: newWorkload(&sc, sys.world, sys.checker)}
	proxyFor := func(i int) *endpoint { return &sys.proxies[i%len(sys.proxies)].endpoint }
	for i := range sc.Pools {
		r.pools = append(r.pools, startPoolClient(r.workload, proxyFor(i)))
	}
	for i := range sc.Clients {
		r.clients = append(r.clients, startRandomClient(r.workload, proxyFor(i), sc.WriteShare))
	}
	for range sc.DirectClients { // whose reads test nothing, so they write more
		r.clients = append(r.clients, startRandomClient(r.workload, sys.direct, min(4*sc.WriteShare, 1)))
	}
	return r
}

// run takes the run to its end, or to its first violation. A panic counts as one, so that it can be shrunk
// and replayed like any other.
func (r *randomRun) run() (outcome Outcome) {
	defer func() {
		if cause := recover(); cause != nil {
			r.checker.Fail(check.Service, "panic: %v\n%s", cause, debug.Stack())
		}
		outcome.Operations = r.workload.operations
		outcome.Violation = r.checker.Violation
	}()
	sc := r.scenario
	if sc.ActiveExpiry {
		for _, srv := range r.primaries() {
			srv.ExpireEvery(expireEvery)
		}
	}
	injector := startInjector(r.system, r.workload)
	r.checker.KeepsJobs = sc.worstCost() <= disconnects
	if sc.worstCost() == harmless {
		r.checker.MaxRoundTrip = 2 * (sc.RedisLink.Delay + sc.RedisLink.Jitter + sc.TimerLag)
	} else {
		r.checker.FaultsUntil = math.MaxInt64
	}

	r.runOperations(sc.Operations)
	injector.stopped = true
	outcome.Faults = injector.injected
	if sc.worstCost() != harmless {
		r.awaitRecovery(injector)
		r.runOperations(sc.Operations / 20)
	}
	r.finish()
	outcome.Hits = r.hits()
	outcome.Spared = r.checker.Spared
	r.close()
	return outcome
}

// runOperations lets time pass until the clients have sent n more commands.
func (r *randomRun) runOperations(n int) {
	total := r.workload.operations + n
	r.runUntil(longestPhase, func() bool { return r.workload.operations >= total })
}

// awaitRecovery lets the last faults run out, and then the time for which errors are excused. The clients
// slow down meanwhile, since those seconds would otherwise take most of a run's work.
func (r *randomRun) awaitRecovery(injector *injector) {
	const longPause = recoveryTime / 10
	w := r.workload
	w.maxPause = longPause
	r.runFor(2 * longestFault)
	r.runUntil(replyTimeout, func() bool { return !r.isAnyProxyBeingReplaced() })
	injector.stopOldPrimaries()
	r.trace.note("the faults are over")
	r.checker.FaultsUntil = r.world.Now() + recoveryTime
	r.runFor(recoveryTime - longPause)

	// The clients speed up in two steps, so that all have woken from their long pauses before the last
	// operations are counted.
	w.maxPause = max(r.scenario.MaxPause, 10*time.Millisecond)
	r.runFor(longPause)
	w.maxPause = r.scenario.MaxPause
}

func (r *randomRun) isAnyProxyBeingReplaced() bool {
	return slices.ContainsFunc(r.proxies, func(proxy *instance) bool { return proxy.replacing })
}

// finish stops the clients, and makes the checks that need a system at rest.
func (r *randomRun) finish() {
	r.workload.stopped = true
	r.runUntil(replyTimeout, r.isAtRest)
	if c := r.waitingClient(); c != nil {
		r.checker.Fail(check.Service, "#%d still awaits the reply to %s", c.conn.ID, c.OldestWaiting())
	}
	if r.scenario.losesNoUpdate() {
		r.checkCounters()
	}
}

// isAtRest reports whether no reply is awaited, and no pool is in the middle of a template.
func (r *randomRun) isAtRest() bool {
	midway := slices.ContainsFunc(r.pools, func(pool *poolClient) bool { return len(pool.steps) > 0 })
	return !midway && r.waitingClient() == nil
}

// waitingClient returns a client that awaits a reply, or nil.
func (r *randomRun) waitingClient() *client {
	for _, c := range r.clients {
		if c.conn != nil && c.conn.Waiting() > 0 {
			return c.conn
		}
	}
	for _, pool := range r.pools {
		for _, conn := range pool.conns {
			if conn.Waiting() > 0 {
				return conn
			}
		}
	}
	return nil
}

// checkCounters compares the counters in Redis with the increments that were acknowledged. It is a check of
// promise 4 that, unlike the checker's, rests on no idea of what a reply shows.
func (r *randomRun) checkCounters() {
	for _, key := range counterKeys {
		stored := parseCounter(r.peek(key))
		acknowledged := r.workload.increments[key]
		if stored != acknowledged {
			r.checker.Fail(check.NoUpdateLost, "%s was raised %d times, and stands at %d", key, acknowledged, stored)
		}
	}
}
