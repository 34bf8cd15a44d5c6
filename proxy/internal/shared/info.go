package shared

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

var infoCommand = command.Lookup([][]byte{[]byte("INFO")})

// TryInfo answers INFO with what Redis has lately given the client's user, if answer-locally allows that.
// Any other request proceeds.
func (c *Client) TryInfo(req *request.Request, user *upstream.UserPool) request.Outcome {
	b := c.common.backend
	switch {
	case req.Spec != infoCommand || !b.AnswersLocally(config.LocalInfo):
		return request.Proceed()
	case req.Context != request.Context{} || req.Prefix != nil:
		return request.Proceed() // the client has state in Redis, such as a transaction
	case !c.queue.Settled():
		return request.Proceed() // it follows commands that take a trip anyway
	case req.WasAsked(request.AboutCachedInfo):
		return request.Proceed() // it has been here before, and counts as one use
	}
	req.NoteAsked(request.AboutCachedInfo)

	text := user.UseCachedInfo(req.Raw, b.Now)
	switch {
	case text == nil:
		return request.Proceed()
	case b.InShadow():
		req.Shadow = request.WouldHit
		return request.Proceed()
	case c.login.RESP3:
		return req.Answer(resp.VerbatimText(text))
	}
	req.Reply = resp.AppendBulk(req.Reply[:0], text)
	return req.Complete()
}
