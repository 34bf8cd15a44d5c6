package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
)

// workload is the applications of one run.
type workload struct {
	*stage
	scenario         *Scenario
	reading, writing []*habit
	chores           []*habit
	keys             []string
	actors           []*actor
	workers          []*worker
	raised           map[string]int // how often each counter has been, by the replies

	think      time.Duration // the longest pause between habits
	stopped    bool
	serial     int
	operations int
	// waited, if set, is told how long each pipeline took.
	waited func(h *habit, step int, d time.Duration)
}

// actor follows one habit after another, and reconnects when it must.
type actor struct {
	author
	entrance *entrance
	writes   float64 // the share of its habits that write
	client   *client // nil between connections
	act      func()  // its next, bound once

	habit   *habit
	step    int
	sent    time.Duration
	pausing bool
}

func newWorkload(st *stage, sc *Scenario) *workload {
	w := &workload{stage: st, scenario: sc, think: sc.Think, reading: weighted(reading, sc.Features), writing: weighted(writing, sc.Features)}
	for i := range sc.Keys {
		w.keys = append(w.keys, keyName(i))
	}
	w.chores = weighted(chores, sc.Features)
	w.raised = map[string]int{}
	for i := range sc.Workers {
		w.hireWorker(&st.nodes[i%len(st.nodes)].entrance)
	}
	for i := range sc.Clients {
		w.hire(&st.nodes[i%len(st.nodes)].entrance, sc.Writes)
	}
	for range sc.Outsiders {
		w.hire(st.direct, min(4*sc.Writes, 1))
	}
	return w
}

// keyName has every fourth key share a slot with an earlier one.
func keyName(i int) string {
	if i%4 == 3 {
		return fmt.Sprintf("{k%d}%d", i-3, i)
	}
	return fmt.Sprint("k", i)
}

func (w *workload) hire(e *entrance, writes float64) {
	a := &actor{author: author{workload: w}, entrance: e, writes: writes}
	a.act = a.next
	a.pause(w.think)
	w.actors = append(w.actors, a)
}

// busy returns a client that awaits a reply, or nil.
func (w *workload) busy() *client {
	for _, a := range w.actors {
		if a.client != nil && a.client.Waiting() > 0 {
			return a.client
		}
	}
	for _, x := range w.workers {
		for _, c := range x.pool {
			if c.Waiting() > 0 {
				return c
			}
		}
	}
	return nil
}

// isOver reports whether no reply is awaited, and no chore is half done.
func (w *workload) isOver() bool {
	working := slices.ContainsFunc(w.workers, func(x *worker) bool { return len(x.steps) > 0 })
	return !working && w.busy() == nil
}

func pick[T any](st *stage, from []T) T { return from[st.world.Rand.IntN(len(from))] }

func (st *stage) oneIn(n int) bool { return st.world.Rand.IntN(n) == 0 }

func (a *actor) pause(most time.Duration) {
	if !a.pausing {
		a.pausing = true
		a.entrance.clients.After(a.world.Between(time.Microsecond, most), a.act)
	}
}

func (a *actor) heard(frame resp.Reply) {
	switch {
	case frame == nil:
		a.client = nil
		a.pause(a.think + time.Millisecond)
	case a.client.Waiting() > 0 || a.pausing:
	default:
		if a.waited != nil {
			a.waited(a.habit, a.step-1, a.world.Now()-a.sent)
		}
		if a.step < len(a.habit.steps) {
			a.pause(0)
		} else {
			a.pause(a.think)
		}
	}
}

// next sends the next pipeline.
func (a *actor) next() {
	switch a.pausing = false; {
	case a.stopped || (a.client != nil && a.client.halfClosed):
		return
	case a.client == nil:
		a.client, a.habit, a.step = a.dial(a.entrance, a.heard), &greetings[a.world.Rand.IntN(len(greetings))], 0
	case a.step < len(a.habit.steps):
	case a.world.Rand.Float64() < a.writes:
		a.habit, a.step = pick(a.stage, a.writing), 0
	default:
		a.habit, a.step = pick(a.stage, a.reading), 0
	}
	a.step, a.sent = a.step+1, a.world.Now()
	alone := a.client.Waiting() == 0
	for _, words := range a.habit.steps[a.step-1] {
		switch words[0] {
		case "listen":
			a.pause(100 * time.Millisecond)
		case "leave":
			a.client.close()
			return
		case "half-close":
			if alone { // behind a command that blocks, Redis would drop the rest
				a.client.halfClose()
			}
		default:
			a.send(a.client, words)
		}
	}
	// Some clients send more before the replies have come.
	if a.client.Waiting() == 0 || (a.scenario.Impatient && a.client.Waiting() < 32 && a.oneIn(4)) {
		a.pause(a.think)
	}
}
