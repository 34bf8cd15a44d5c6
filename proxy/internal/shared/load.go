package shared

import (
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// This file translates between a request and a shared connection, which speaks RESP3.

// loadOf returns what a request puts on the connection, and the command that has to go ahead of it.
func (l *inflightList) loadOf(req *request.Request) (load upstream.Load, prefix []byte) {
	load = upstream.Load{
		Replies:  req.Count(),
		Expected: req.ReplySize,
		Traits:   upstream.Traits{Writes: !req.IsRead(), Script: req.IsScript(), Orders: req.Order.CoversNode()},
	}
	if req.Estimate.Unmeasured {
		load.Expected = max(load.Expected, l.common.limits.batchPart)
		load.Unbounded = l.usage.unmeasured > 1
	}
	if !mayBeTracked(req) {
		load.Tracking = upstream.Indifferent
	}
	if req.Tx != nil {
		load.Replies = req.Tx.Replies()
	}

	// No request needs both: a script that needs ASKING goes on a dedicated connection.
	prefix = req.BeginRedirectProbe(l.conn.User())
	if req.Retry.Asking {
		prefix = request.Asking
	}
	if prefix != nil {
		load.Replies++
	}
	return load, prefix
}

// mayBeTracked reports whether Redis could add a request's keys to its tracking table.
func mayBeTracked(req *request.Request) bool {
	if req.Tx != nil {
		return slices.ContainsFunc(req.Tx.Commands, func(cmd request.Command) bool { return tracksKeys(&cmd) })
	}
	return tracksKeys(&req.Command)
}

func tracksKeys(cmd *request.Command) bool {
	switch {
	case cmd.Spec.Flags&(command.Script|command.Tracked) != 0:
		return true
	case cmd.IsRead():
		return len(cmd.Args) > 1 && !cmd.Spec.Stateless
	}
	return false
}

// appendReply adds the connection's next reply to a request's, in the protocol that is wanted.
func (l *inflightList) appendReply(req *request.Request, reply resp.Reply) {
	resp3 := l.hits.wantsRESP3(req)
	switch {
	case req.Tx != nil:
		req.Reply = req.Tx.AppendReply(req.Reply, reply, !resp3)
	case resp3 || resp.SameInRESP2(reply):
		req.Reply = l.conn.Append(&req.ReplyBuffer, req.Reply, reply)
	default:
		req.Reply = resp.AppendRESP2(req.Reply, reply, req.Spec.Shape(req.Args))
	}
}
