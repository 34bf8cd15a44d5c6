package upstream

import (
	"time"

	"github.com/nearside/nearside/internal/fifo"
	"github.com/nearside/nearside/internal/wire"
)

// A set-up that finds no pooled connection dials. Thousands may do so at once, as when a fleet of workers
// starts, and each dial costs the proxy and Redis far more than a command does. So only a few dials are in
// flight at a time, and the other set-ups wait their turn. That wait has no timeout, since each dial has one.
//
// A set-up that may not dial at all, as at maxclients or in an outage, waits up to a deadline. Both kinds
// of waiter are offered each connection that comes back to its pool.

const (
	// maxDials is how many of a node's new connections may be waiting for their first replies.
	maxDials = 32
	// maxOffers is how many waiters of a queue are offered a connection, which may be of no use to any.
	maxOffers = 64
)

// waitingSetups is a node's set-ups that have no connection yet.
type waitingSetups struct {
	host wire.Host

	forTurn    waiterQueues
	obstructed waiterQueues

	dials    int        // in flight
	dialsDue bool       // startDials is about to be called
	pause    wire.Timer // has all try again; nil if there is none
}

// waiterQueues has a FIFO for the set-ups that give their connection back at once, and after it one for those
// that keep it. So neither a handshake nor a poll waits behind the workers who would take the last connection.
type waiterQueues struct{ brief, lasting fifo.Queue[*waiter] }

func (q *waiterQueues) of(kind requestKind) *fifo.Queue[*waiter] {
	if kind.keeps() {
		return &q.lasting
	}
	return &q.brief
}

func (q *waiterQueues) hasWaiters() bool { return q.brief.Len()+q.lasting.Len() > 0 }

// waiter is one wait of a set-up. It stays in its queue after it has ended, until it reaches the front.
type waiter struct {
	setup *setup     // nil once the wait has ended
	timer wire.Timer // gives up; nil in a wait for a turn
}

// end ends the wait, and returns the set-up.
func (w *waiter) end() *setup {
	if w.timer != nil {
		w.timer.Stop()
	}
	s := w.setup
	w.setup = nil
	return s
}

// dropEnded takes the waits that have ended from the front of a queue.
func dropEnded(queue *fifo.Queue[*waiter]) {
	for queue.Len() > 0 && (*queue.At(0)).setup == nil {
		queue.Pop()
	}
}

// mustWaitTurn reports whether a request of that kind may not dial yet.
func (w *waitingSetups) mustWaitTurn(kind requestKind) bool {
	if kind.isUrgent() {
		return false
	}
	return w.dials >= maxDials || w.forTurn.of(kind).Len() > 0
}

// awaitTurn has a set-up choose again when it may dial.
func (w *waitingSetups) awaitTurn(s *setup) { w.forTurn.of(s.request.kind).Push(&waiter{setup: s}) }

// awaitChange has a set-up choose again when its obstacle may have gone. It fails if its deadline comes first.
func (w *waitingSetups) awaitChange(s *setup, cause error) {
	queue := w.obstructed.of(s.request.kind)
	wait := &waiter{setup: s}
	wait.timer = w.host.After(s.deadline-w.host.Now(), func() {
		wait.end()
		dropEnded(queue)
		s.fail(cause)
	})
	queue.Push(wait)
}

func (w *waitingSetups) beginDial() { w.dials++ }

// endDial notes that a new connection has been answered, or has failed.
func (w *waitingSetups) endDial() {
	w.dials--
	if !w.dialsDue && w.forTurn.hasWaiters() {
		w.dialsDue = true
		w.host.Soon(w.startDials)
	}
}

// startDials gives the oldest waiters their turn, for as long as there is room.
func (w *waitingSetups) startDials() {
	w.dialsDue = false
	w.giveTurns(&w.forTurn.brief)
	w.giveTurns(&w.forTurn.lasting)
}

func (w *waitingSetups) giveTurns(queue *fifo.Queue[*waiter]) {
	for queue.Len() > 0 && w.dials < maxDials {
		s := queue.Pop().end()
		dropEnded(queue)
		s.chooseInTurn()
	}
}

// offerPooled follows the return of a connection to its pool. The oldest waiter that can use one soon gets it.
func (w *waitingSetups) offerPooled() {
	if w.obstructed.hasWaiters() || w.forTurn.hasWaiters() {
		w.host.Soon(w.serveFromPool)
	}
}

func (w *waitingSetups) serveFromPool() {
	for _, queue := range w.byPrecedence() {
		served := serveFirst(queue)
		if served {
			return
		}
	}
}

func (w *waitingSetups) byPrecedence() [4]*fifo.Queue[*waiter] {
	return [...]*fifo.Queue[*waiter]{&w.obstructed.brief, &w.forTurn.brief, &w.obstructed.lasting, &w.forTurn.lasting}
}

// serveFirst gives a pooled connection to the oldest of a queue's waiters that can use one.
func serveFirst(queue *fifo.Queue[*waiter]) (served bool) {
	offers := 0
	for _, wait := range queue.All() {
		s := wait.setup
		if s == nil {
			continue
		}
		if offers == maxOffers || s.node.Down() {
			break
		}
		offers++
		conn := s.takePooled(s.obstacleToDialling())
		if conn != nil {
			wait.end()
			dropEnded(queue)
			s.sendHandshake(conn)
			return true
		}
	}
	return false
}

// retryAll soon has every waiter choose again, in their order.
func (w *waitingSetups) retryAll() {
	for _, queue := range w.byPrecedence() {
		for queue.Len() > 0 {
			s := queue.Pop().end()
			dropEnded(queue)
			w.host.Soon(s.chooseConn)
		}
	}
}

// retryAllAfter is retryAll at the end of a pause, which replaces any earlier one.
func (w *waitingSetups) retryAllAfter(pause time.Duration) {
	if w.pause != nil {
		w.pause.Stop()
	}
	w.pause = w.host.After(pause, w.retryAll)
}
