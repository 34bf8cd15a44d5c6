package cluster

import (
	"time"

	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/topology"
)

// A node that redirects a command has not run it, so any command may be sent again. The request
// goes back to Unsent with a new target. The queue routes it anew once the client's other requests
// have settled, and package request sees to it that no later command of its slot has overtaken it.

const (
	// quickHops is how many redirects a request follows before it pauses between them.
	quickHops = 2
	maxPause  = 50 * time.Millisecond
	// settlingPause gives the router time to start again, once a server has turned out to be in a Cluster.
	settlingPause = 10 * time.Millisecond
)

// FollowRedirect takes an error that a node has given a request. It reports whether that was a
// redirect, and the request is to be sent again. Otherwise the request's Reply is for the client.
func (c *Client) FollowRedirect(req *request.Request, from *upstream.Node) (resent bool) {
	refusal := req.Verdict()
	if refusal.HasCode("CLUSTERDOWN") {
		c.takeClusterDown(req, from)
		return false
	}
	redirect, isRedirect := topology.ParseRedirect(refusal, req.Target.Slot)
	switch {
	case !isRedirect:
		return false
	case !from.InCluster():
		return redirect.Kind == topology.Moved && c.retryAsCluster(req)
	case req.ScriptRan():
		return false // it is the script's own error
	}
	return c.follow(req, from, redirect)
}

func (c *Client) takeClusterDown(req *request.Request, from *upstream.Node) {
	if c.queue.Topology.Serves(from, req.Target.Slot) {
		// safeguard: refusal-clears
		from.Clear(status.CauseTopology) // it would refuse the cached reads too
	}
	if req.Tx != nil && req.Tx.Acknowledged {
		req.Reply = append(req.Reply[:0], req.Verdict()...) // cluster clients retry that, and take EXECABORT as final
	}
}

// follow sets a request on its way after a redirect, unless that has gone on for
// upstream.timeout. Only the pauses count, since a command may block between two redirects.
func (c *Client) follow(req *request.Request, from *upstream.Node, redirect topology.Redirect) (resent bool) {
	target := c.backend.Router.Redirected(from, redirect, req.Target)
	retry := &req.Retry
	switch {
	case req.Tx != nil && req.Tx.Watched:
		// The watched keys have moved, which is as good as changed.
		req.Reply = append(req.Reply[:0], request.NullArray(c.login.RESP3)...)
		return false
	case retry.Paused > c.backend.Config.Upstream.Timeout:
		return false
	}

	retry.Attempts++
	if retry.Attempts > quickHops || redirect.Kind == topology.TryAgain {
		retry.Pause = min(time.Duration(retry.Attempts)*time.Millisecond, maxPause)
		retry.Paused += retry.Pause
	}
	req.Redirect()
	req.Target = target
	retry.Asking = redirect.Kind == topology.Ask
	return true
}

// retryAsCluster follows a MOVED from a server that was not known to be in a Cluster.
func (c *Client) retryAsCluster(req *request.Request) (resent bool) {
	switch {
	case !req.IsData() || req.IsScript():
		return false // a script can return any error
	case req.State() == request.OnDedicated:
		return false // a transaction may be open there
	}
	resent = c.backend.Router.TakeForCluster()
	if resent {
		req.Retry.Pause = settlingPause
		req.Resend()
	}
	return resent
}
