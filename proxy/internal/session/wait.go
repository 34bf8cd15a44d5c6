package session

import (
	"github.com/nearside/nearside/upstream"
)

// wait is why a session's next request cannot be routed yet. This is the whole list.
//
// To add one, name it in the group that says how it ends, and return it from the routing
// step that finds the need. The request is then routed again from the start, so that step
// must have changed nothing.
type wait uint8

const (
	notWaiting wait = iota

	// These are looked at again whenever the session advances. Whatever ends one must wake it.

	forEarlier // the client's earlier requests, which this one must not overtake
	forRoom    // replies to come back, or Redis to take what was sent, within the budgets
	forReader  // the client to read its replies

	// These end when their callback has come. See waiter.await.

	forPause // a moment: after TRYAGAIN, or for others' replies to leave a line

	// So do these, each of which counts as a wait for Redis.

	forTopology   // sentinels or a Cluster to say where the primaries are
	forLogin      // Redis to judge the client's credentials
	forHandshake  // Redis to answer a run of handshakes
	forLine       // a line to open
	forConnection // a private connection
	forProbe      // Redis to say something about a command, before it is sent
)

// waiter is what a session waits for, and how the latest such wait failed.
type waiter struct {
	s      *Session
	reason wait
	called bool // the callback has come

	// A failure is the answer for all requests to that node that had arrived by then.
	failure error
	node    *upstream.Node
	batch   uint64
}

// free reports whether the session may route again, and then clears the wait.
func (w *waiter) free() bool {
	if w.reason < forPause || w.called {
		w.reason, w.called = notWaiting, false
	}
	return w.reason == notWaiting
}

// failed returns why a request cannot reach a node, if that has just been found.
func (w *waiter) failed(e *request, node *upstream.Node) error {
	if w.node == node && e.batch <= w.batch {
		return w.failure
	}
	return nil
}

// await starts something on a request's behalf, which must call done once, now or later.
// If the like of it has just failed, the request gets that error instead, unless it is one
// to wait out.
func (w *waiter) await(e *request, reason wait, node *upstream.Node, start func(done func(error))) wait {
	s := w.s
	if err := w.failed(e, node); err != nil && !s.hub.waitsOut(node, err) {
		s.fail(e, err)
		return notWaiting
	}
	depth := 0
	if reason >= forTopology {
		depth = s.meter.waited(e)
	}
	start(func(err error) {
		w.called, w.failure, w.node, w.batch = true, err, node, s.in.batch
		s.meter.returned(depth)
		s.wake()
	})
	return reason
}
