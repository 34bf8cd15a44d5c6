package login

import (
	"bytes"
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// A handshake is a command that sets up a connection: AUTH, HELLO, SELECT, RESET, CLIENT SETNAME
// and their like. Most clients have no connection of their own to set up. So the proxy answers
// with what Redis has just said to the same handshake, or has Redis answer it on a pooled
// connection, and keeps the result in the client's Login.

// maxRun bounds the handshakes that go to Redis together.
const maxRun = 16

// Fallback may answer a login that Redis has refused, and reports whether it has.
type Fallback func(req *request.Request, refusal resp.Reply) bool

// MustWait reports whether a handshake has to wait for the client's earlier requests.
func (c *Client) MustWait(req *request.Request) bool {
	if !c.queue.Settled() {
		return true
	}
	// The replies ahead of it may be waiting for the present login to be confirmed.
	endsLogin := req.LogsIn() || (req.Spec.Role == command.Reset && !c.NeedsPassword())
	return endsLogin && c.confirmation.state == provisional && c.queue.Head() != req
}

// Handshake answers a handshake of a client that has no dedicated connection, or has Redis
// answer it. It must be a login if the client needs a password.
func (c *Client) Handshake(req *request.Request, fallback Fallback) request.Outcome {
	node := c.queue.DefaultNode()
	var user *upstream.UserPool // whom Redis is known to take the client for
	switch {
	case isOverlongLogin(req):
		return c.refuseOverlong(req, node)
	case req.LogsIn():
		user = c.cachedUserOf(req, node)
	default:
		grant, outcome := c.Authorize(node)
		if outcome.Stops() {
			return outcome
		}
		user = grant.User()
	}

	reply := c.cachedReply(req, node, user)
	if reply != nil && c.backend.InShadow() {
		req.Shadow = request.WouldHit
		reply = nil
	}
	if reply == nil {
		return c.forward(req, node, fallback)
	}
	if reply.IsError() && fallback(req, reply) {
		return request.Answered()
	}
	c.complete(req, reply, node, user)
	if req.LogsIn() && !reply.IsError() {
		c.admitProvisionally()
		node.VerifyAhead(c.Credentials, c.confirmation.since)
	}
	return request.Answered()
}

// cachedUserOf returns the user as whom a node has lately accepted the same login, or nil.
func (c *Client) cachedUserOf(login *request.Request, node *upstream.Node) *upstream.UserPool {
	wellFormed := login.Spec.Role == command.Hello || len(login.Args) == 2 || len(login.Args) == 3
	if !wellFormed || !c.reusesPasswords(node) {
		return nil
	}
	user, _ := node.UseCachedLogin(c.After(login.Spec.Role, login.Args).Credentials, c.backend.Now)
	return user
}

// cachedReply returns what a node has lately answered that user for such a handshake, or nil.
func (c *Client) cachedReply(req *request.Request, node *upstream.Node, user *upstream.UserPool) resp.Reply {
	b := c.backend
	switch {
	case user == nil:
		return nil
	case !b.AnswersLocally(config.LocalHandshakes) && !node.ServesStale(b.Now):
		return nil
	case req.Spec.Role == command.Auth:
		return resp.Reply(resp.OK)
	}
	handshake := req.Handshake()
	handshake.RESP3 = c.RESP3
	return user.UseCachedHandshake(handshake, b.Now)
}

// forward has Redis answer a handshake and those right after it, in one round trip.
func (c *Client) forward(first *request.Request, node *upstream.Node, fallback Fallback) request.Outcome {
	run := runFrom(first)
	handshakes := make([]upstream.Handshake, len(run))
	for i, req := range run {
		handshakes[i] = req.Handshake()
	}
	return request.Await(request.ForHandshake, node, func(done func(error)) {
		node.RunHandshakes(c.Login, handshakes, func(replies []resp.Reply, user *upstream.UserPool, err error) {
			defer done(err)
			if c.queue.Status() == request.Ended {
				return
			}
			for i, reply := range replies {
				if reply.IsError() && fallback(run[i], reply) {
					continue
				}
				c.complete(run[i], reply, node, user)
				if run[i].LogsIn() && !reply.IsError() {
					c.confirmation.state = confirmed
				}
			}
		})
	})
}

// runFrom returns the handshakes that can go together. Only the first may log in, and only the
// last may be a RESET.
func runFrom(first *request.Request) []*request.Request {
	run := []*request.Request{first}
	for last := first; len(run) < maxRun && last.Spec.Role != command.Reset; {
		next := last.Next()
		if next == nil || next.State() != request.Unsent {
			break
		}
		if !next.IsHandshake() || next.LogsIn() {
			break
		}
		run = append(run, next)
		last = next
	}
	return run
}

// TryLogin has Redis judge a login on a pooled connection, before it goes on a dedicated one
// where a refusal might get no reply. A refusal answers the request.
func (c *Client) TryLogin(req *request.Request, node *upstream.Node) request.Outcome {
	if isOverlongLogin(req) {
		return c.refuseOverlong(req, node)
	}
	return request.Await(request.ForHandshake, node, func(done func(error)) {
		handshakes := []upstream.Handshake{req.Handshake()}
		node.RunHandshakes(c.Login, handshakes, func(replies []resp.Reply, _ *upstream.UserPool, err error) {
			if err == nil {
				req.NoteAsked(request.AboutAcceptance)
			}
			if err == nil && replies[0].IsError() {
				req.Answer(replies[0])
			}
			done(err)
		})
	})
}

// isOverlongLogin reports whether it is a login that Redis takes only from a client that is
// already logged in.
func isOverlongLogin(req *request.Request) bool {
	parsed := resp.Request{Args: req.Args, Raw: req.Raw}
	return req.LogsIn() && parsed.NeedsLogin()
}

// refuseOverlong refuses such a login, with Redis's own error if it has one. Redis would close
// each new connection that repeated it, which looks like an outage.
func (c *Client) refuseOverlong(req *request.Request, node *upstream.Node) request.Outcome {
	const refusal = "ERR nearside: Redis would refuse a login of over 16 KB on a new connection"
	if c.NeedsPassword() {
		return req.Refuse(refusal)
	}
	grant, outcome := c.Authorize(node)
	if outcome.Stops() {
		return outcome
	}
	return request.Await(request.ForHandshake, node, func(done func(error)) {
		grant.User().TryLogin(req.Raw, func(reply resp.Reply, err error) {
			switch {
			case err != nil:
			case reply.IsError():
				req.Answer(reply)
			default:
				req.Refuse(refusal)
			}
			done(err)
		})
	})
}

// complete answers a handshake with Redis's reply. If it logs in, it does so as the given user.
func (c *Client) complete(req *request.Request, reply resp.Reply, node *upstream.Node, user *upstream.UserPool) {
	if !reply.IsError() {
		c.apply(req.Spec.Role, req.Args, node, user)
	}
	req.Answer(c.WithOwnID(req.Spec.Role, reply))
}

// FollowDedicated follows a handshake that Redis has accepted on one of the client's dedicated connections.
func (c *Client) FollowDedicated(role command.Role, args [][]byte, conn *upstream.DedicatedConn) {
	c.apply(role, args, conn.Node(), conn.User())
	if upstream.LogsIn(role, args) {
		c.confirmation.state = confirmed
	}
}

// apply changes the login as an accepted handshake does. None of the client's requests is on a
// shared connection.
func (c *Client) apply(role command.Role, args [][]byte, node *upstream.Node, user *upstream.UserPool) {
	if !upstream.IsHandshake(role) {
		return
	}
	old := c.Credentials
	c.Login = c.After(role, args)
	if c.Credentials != old || role == command.Reset {
		c.DropGrants()
		c.lent = false
		c.confirmation = confirmation{since: c.backend.Host.Now()}
	}
	switch {
	case role == command.Reset:
		c.access = Unchecked
		c.wasReset = true
	case upstream.LogsIn(role, args):
		c.access = Admitted
		c.renewGrant(node, user)
	}
}

// WithOwnID puts the client's own id in HELLO's reply, since the connection that answered is
// not the client's to address. It returns any other reply as it is.
func (c *Client) WithOwnID(role command.Role, reply resp.Reply) resp.Reply {
	const label = "$2\r\nid\r\n"
	if role != command.Hello {
		return reply
	}
	at := bytes.Index(reply, []byte(label+":"))
	if at < 0 {
		return reply
	}
	at += len(label)
	_, rest, _ := bytes.Cut(reply[at:], []byte("\n"))
	return slices.Concat(reply[:at], resp.AppendInt(nil, c.ID), rest)
}
