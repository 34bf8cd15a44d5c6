package transaction

import (
	"bytes"
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/request"
)

// While a long script runs, Redis answers BUSY to most commands, but takes MULTI, WATCH and EXEC.
// A connection that the proxy borrows then may not even get through its set-up. This file gives
// a transaction that has found no connection the replies that Redis would have given.

// TakeFailure answers a request for which Redis has refused a connection, if it is a transaction
// or begins one. It reports whether it has.
func (c *Client) TakeFailure(req *request.Request, refusal resp.Reply) bool {
	busy := refusal.HasCode("BUSY")
	tx := req.Tx
	switch {
	case c.open != nil:
		c.open.aborted = true // the request gets the refusal itself, like any other
		return false
	case tx != nil && busy && tx.Acknowledged:
		req.Answer(abortedBy(refusal))
	case tx != nil && busy:
		req.Answer(slices.Concat([]byte(resp.OK), bytes.Repeat(refusal, len(tx.Commands)), abortedBy(refusal)))
	case tx != nil && !tx.Acknowledged:
		req.Answer(bytes.Repeat(refusal, tx.Replies()))
	case busy && req.IsBareMulti():
		c.begin(req, checkAll)
	case busy && req.Spec.Role == command.Watch && len(req.Args) > 1:
		c.watchFailed = true
		req.Answer([]byte(resp.OK))
	default:
		return false
	}
	return true
}

// askIfBusy learns whether Redis is still BUSY, which its reply to an aborted EXEC would say.
func (c *Client) askIfBusy(exec *request.Request) request.Outcome {
	tx := c.open
	exec.NoteAsked(request.AboutAcceptance)
	return request.Await(request.ForQuestion, nil, func(done func(error)) {
		c.queue.DefaultNode().Ask(c.login.Credentials, resp.Command("PING"), 1, func(replies []resp.Reply, err error) {
			if err == nil && replies[0].HasCode("BUSY") {
				tx.busy = bytes.Clone(replies[0])
			}
			done(nil)
		})
	})
}

func abortedBy(refusal resp.Reply) resp.Reply {
	return resp.AppendError(nil, execAbort+": "+string(refusal.Text()))
}
