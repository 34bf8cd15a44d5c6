// Package world is a virtual clock and network. It drives the state machines that are written against
// package wire, all in one goroutine.
//
// A [World] has the clock and one queue of events. A [Machine] is one process in it, with its timers. A
// connection between two machines has a [Conn] at each end and a [Pipe] in each direction. A test causes faults
// through these: it freezes or partitions a machine, cuts a connection, or holds or stalls a pipe.
//
// Everything that varies is drawn from one seed, so a run can be replayed exactly. The network keeps TCP's
// promise that bytes arrive in order or not at all. It knows nothing of Redis.
package world

import (
	"math/rand/v2"
	"slices"
	"time"
)

// World holds the clock, the machines' connections and the events to come.
type World struct {
	// Rand is the source of everything in the run that is left to chance. One more or one fewer draw from it
	// changes the rest of the run.
	Rand *rand.Rand
	// OnDelivery, if set, sees each delivery before its receiver does. When the connection ends there are no
	// bytes, and the error says how it ended.
	OnDelivery func(to *Conn, data []byte, end error)

	now       time.Duration
	queue     eventQueue
	listeners map[string]listener // by address
	conns     []*Conn             // the ends that dialled, oldest first; some may be closed
	dials     int                 // how many there have been, which numbers the connections
	delivery  []byte              // the buffer that each receiver borrows for the length of its callback
}

// New returns an empty world. Its clock starts above zero, so that a zero time can mean "never".
func New(seed uint64) *World {
	return &World{
		Rand:      rand.New(rand.NewPCG(seed, 1)),
		now:       time.Hour,
		listeners: map[string]listener{},
	}
}

// Now returns the present moment.
func (w *World) Now() time.Duration { return w.now }

// Between returns a random duration from least to most.
func (w *World) Between(least, most time.Duration) time.Duration {
	if most <= least {
		return least
	}
	return least + time.Duration(w.Rand.Int64N(int64(most-least)+1))
}

// Step handles the next event and returns true. If no event is due by the limit, it moves the clock to the
// limit and returns false.
func (w *World) Step(limit time.Duration) bool {
	if !w.queue.hasEventBy(limit) {
		w.now = max(w.now, limit)
		return false
	}
	next := w.queue.pop()
	w.now = next.at
	machine := next.target.machine()
	if machine.frozenUntil > w.now {
		w.postpone(next, machine.frozenUntil)
		return true
	}
	next.target.handle(next.offset)
	machine.endCallback()
	return true
}

// postpone puts off an event of a frozen machine until the freeze ends. The events that pile up meanwhile get
// slightly different times, so that they are handled in any order.
func (w *World) postpone(e event, until time.Duration) {
	if pipe, isArrival := e.target.(*Pipe); isArrival {
		pipe.arrive(e.offset) // the kernel takes bytes in for a frozen process
	}
	w.queue.push(w.Between(until, until+time.Microsecond), e.target, e.offset)
}

// Run lets d pass, and handles the events that fall due.
func (w *World) Run(d time.Duration) {
	limit := w.now + d
	for w.Step(limit) {
		continue
	}
}

// Conns returns the dialling ends of the connections that either end still has open, oldest first. The slice
// is valid until the next step or the next call.
func (w *World) Conns() []*Conn {
	w.conns = slices.DeleteFunc(w.conns, (*Conn).isClosedAtBothEnds)
	return w.conns
}
