// Package world is a virtual clock and network that drives wire's state machines in
// one goroutine. Everything that varies comes from one seed, so a run can be replayed.
// It keeps TCP's promises, bytes in order or not at all, and knows nothing of Redis.
package world

import (
	"math/rand/v2"
	"time"
)

// World holds the clock, the machines' connections and the events to come.
type World struct {
	// Rand is for everything in the run that is left to chance.
	Rand *rand.Rand
	// Watch, if set, sees each delivery before its receiver does. The bytes are empty
	// when the connection ends, and the error says how.
	Watch func(to *Conn, p []byte, end error)

	now       time.Duration
	agenda    agenda
	listeners map[string]listener
	conns     []*Conn // the ends that dialled, oldest first; some are closed
	dials     int
	lent      []byte
}

// New returns an empty world.
func New(seed uint64) *World {
	return &World{Rand: rand.New(rand.NewPCG(seed, 1)), now: time.Hour, listeners: map[string]listener{}}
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

// Step handles the next event, unless there is none up to the limit. Then it moves the
// clock to the limit and returns false.
func (w *World) Step(limit time.Duration) bool {
	if !w.agenda.due(limit) {
		w.now = max(w.now, limit)
		return false
	}
	e := w.agenda.pop()
	w.now = e.at
	m := e.what.machine()
	if m.thaw > w.now { // what has piled up is then handled in any order
		pipe, isArrival := e.what.(*Pipe)
		if isArrival {
			pipe.arrive(e.n) // the host takes bytes in for a frozen process
		}
		w.agenda.push(w.Between(m.thaw, m.thaw+time.Microsecond), e.what, e.n)
		return true
	}
	e.what.happen(e.n)
	m.endCallback()
	return true
}

// Run lets so much time pass.
func (w *World) Run(d time.Duration) {
	for limit := w.now + d; w.Step(limit); {
		continue
	}
}

// Conns returns the dialling ends of the connections that either end still has open,
// oldest first. The slice is good until the next step.
func (w *World) Conns() []*Conn {
	open := w.conns[:0]
	for _, c := range w.conns {
		if !c.closed || (c.peer.handler != nil && !c.peer.closed) {
			open = append(open, c)
		}
	}
	clear(w.conns[len(open):])
	w.conns = open
	return open
}
