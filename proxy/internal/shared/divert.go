package shared

import (
	"errors"
	"time"

	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// This file diverts requests that could use the shared connection to a dedicated one. That is
// only for the sake of speed or of the neighbours, so no request fails for want of one.

// noDivertFor is how long nothing is diverted after no dedicated connection could be had.
const noDivertFor = 10 * time.Second

// Divert has a request and those that have arrived after it take a dedicated connection. They go
// together because each change of connection costs a round trip. While there are no connections
// to be had, the request waits for its client's earlier ones instead, and then proceeds.
func (c *Client) Divert(first *request.Request) request.Outcome {
	switch {
	case c.common.mayDivert():
		setDiverted(first, true)
		return request.NewMode()
	case c.queue.AwaitsShared():
		return request.WaitFor(request.ForRoom)
	}
	return request.Proceed()
}

// TakeBack is for a request that has got no dedicated connection. It reports whether that was
// only diverted, and is now to be routed again.
func (c *Client) TakeBack(req *request.Request, cause error) bool {
	if !req.Diverted || errors.Is(cause, upstream.ErrUnreachable) {
		return false
	}
	c.common.noDivertUntil = c.common.backend.Now + noDivertFor
	setDiverted(req, false)
	return true
}

func setDiverted(first *request.Request, diverted bool) {
	for req := first; req != nil; req = req.Next() {
		if req.State() == request.Unsent {
			req.Diverted = diverted
		}
	}
}

// avoidsStuck reports whether a request had better not queue behind a command that Redis holds up.
// A pause of writes would hold a write up anywhere, but behind a script any command should get BUSY.
func avoidsStuck(req *request.Request, conn *upstream.SharedConn) bool {
	if !conn.Stuck() {
		return false
	}
	return req.OnlyReads() || conn.Busy()
}

// LeaveStuckConns has the client's reads routed anew if they wait on a connection that is stuck.
func (c *Client) LeaveStuckConns() {
	for _, l := range c.inflight {
		if !l.isEmpty() && l.conn.Stuck() && l.mayRecall() {
			l.recall()
		}
	}
}
