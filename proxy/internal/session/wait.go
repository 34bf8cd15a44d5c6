package session

import (
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// waiter is what a client's next request waits for, and how the latest such wait has failed.
type waiter struct {
	reason  request.Wait
	pending bool // what was started for it has yet to call back

	// A failure is the answer for all the requests to its node that had arrived by then, so that
	// a pipeline does not wait for it once for each command.
	failure   error
	node      *upstream.Node
	roundTrip uint64
}

func (w *waiter) isPending() bool { return w.pending }

func (w *waiter) clear() { w.reason = request.NotWaiting }

// begin starts whatever ends a request's wait.
func (w *waiter) begin(queue *request.Queue, req *request.Request, wait request.Outcome) {
	w.reason = wait.Reason
	if wait.Start == nil {
		return
	}
	endWait := func() {}
	if wait.Reason.IsForRedis() {
		endWait = queue.Meter.BeginSetup(req)
	}
	w.pending = true
	wait.Start(func(err error) {
		w.pending = false
		w.failure = err
		w.node = wait.Node
		w.roundTrip = queue.Meter.RoundTrip
		endWait()
		queue.Wake()
	})
}

func (w *waiter) forgetFailure() { w.failure = nil }

// failureAt returns why a request cannot reach a node, if that has just been found.
func (w *waiter) failureAt(node *upstream.Node, req *request.Request) error {
	if w.node == node && req.RoundTrip <= w.roundTrip {
		return w.failure
	}
	return nil
}
