package dedicated

import (
	"bytes"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/order"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// Receive implements upstream.Borrower.
func (c *Conn) Receive(now time.Duration) {
	c.set.backend.Now = now
	if c.framing != paired && c.redis.unapplied.Any() {
		c.Node().Apply(&c.redis.unapplied, now) // any frame may be the reply to one of those commands
	}
	for c.life != gone {
		frame := c.up.Next()
		if frame == nil {
			break
		}
		c.arrived.timestamp = coherence.Timestamp{} // one counts only as the last frame
		c.takeFrame(frame)
	}
	c.deliver()
	c.set.queue.Wake()
}

func (c *Conn) takeFrame(frame resp.Reply) {
	if c.framing != paired {
		c.relay(frame)
		c.awaitReset(frame)
		return
	}
	if c.takePubSub(frame) {
		return
	}
	switch {
	case frame[0] == resp.Push:
		c.relay(frame)
	case !c.isIdle():
		c.takeReply(frame)
	case c.ranScript:
		// Replies have been paired with the wrong commands, so its state is unknown.
		c.redis.set(sticky, true)
		c.set.queue.Fail("its script's error held a line break, and read as several replies")
	default:
		c.redis.set(sticky, true) // something is going on that the proxy does not follow
		c.relay(frame)
	}
}

// awaitReset pairs replies again once the newest command is a RESET, and this frame answers it.
func (c *Conn) awaitReset(frame resp.Reply) {
	if c.framing == opaque || c.redis.resetsOwed == 0 || string(frame) != "+RESET\r\n" {
		return
	}
	c.redis.resetsOwed--
	if c.redis.resetsOwed == 0 && c.sent.last == lastReset {
		c.framing = paired
		c.followState(&call{role: command.Reset, args: [][]byte{nil}}, frame)
		c.sent.inMulti = false
		c.sent.unsure = false
	}
}

// takeReply takes in the reply to the oldest call.
func (c *Conn) takeReply(frame resp.Reply) {
	answered := c.calls.oldest()
	role := answered.role
	if c.ranScript && mayBeBrokenError(frame) {
		c.limitReuse(irreplaceable) // the rest of it may be yet to come
	}

	reply := frame
	queued := c.redis.has(inMulti) && string(frame) == request.Queued
	if queued {
		c.noteQueued(answered)
	} else {
		c.noteRun(answered, frame)
		reply = c.followState(answered, frame)
	}
	if answered.isClients() {
		c.appendReply(answered.req, reply)
	} else {
		c.takeOwnReply(answered, frame)
	}

	c.finishCall()
	if queued && ChangesState(role) {
		c.stopPairing() // its outcome will be buried in EXEC's reply
	}
}

func mayBeBrokenError(frame resp.Reply) bool {
	return !frame.HasCode("NOSCRIPT") && (frame.IsError() || bytes.Contains(frame, []byte("\r\n-")))
}

// noteQueued follows a command that Redis has queued in a transaction.
func (c *Conn) noteQueued(queued *call) {
	isWait := queued.role == command.Wait || queued.role == command.WaitAOF
	if isWait && queued.miscount == "" {
		queued.miscount = c.takeMiscount(queued.role) // its marker may have been refused since it was sent
	}
	if queued.role == command.Capa {
		c.followCapabilities(queued.args)
	}
	state := &c.redis
	state.unapplied.Add(queued.effects)
	if queued.miscount != "" {
		if state.miscounts == nil {
			state.miscounts = map[int]string{}
		}
		state.miscounts[state.queued] = queued.miscount
	}
	state.queued++
}

// noteRun brings the cache up to date with a command that Redis has run or refused.
func (c *Conn) noteRun(answered *call, frame resp.Reply) {
	node := c.Node()
	now := c.set.backend.Now
	if answered.role == command.Exec {
		answered.effects.Add(c.redis.unapplied)
	}
	mayHaveBegun := answered.isScript || !coherence.NeverBegan(frame)
	if mayHaveBegun && answered.effects.Any() {
		node.Apply(&answered.effects, now)
	}

	if !answered.isClients() || order.ShowsNothing(answered.role) || c.set.login.NeedsPassword() {
		return
	}
	// safeguard: dedicated-orders
	c.orderReads(answered.req)
	if answered.blocking != neverBlocks && now-c.used > 2*node.RoundTrip() {
		c.arrived.unprompted = true // it has blocked, and another client's write has woken it
	}
}

// followState follows the connection's state through the reply to a command that was not
// queued. It returns the reply as the client is to get it.
func (c *Conn) followState(answered *call, reply resp.Reply) resp.Reply {
	role := answered.role
	switch {
	case role == command.ClientKill:
		return c.set.amender.Amend(role, answered.args, reply)
	case role == command.Exec && (c.redis.has(inMulti) || !reply.IsError() || reply.HasCode("EXECABORT")):
		reply = withErrors(reply, c.redis.miscounts)
		c.redis.endTransaction()
		return reply
	case reply.IsError():
		if upstream.MayHaveLoggedIn(role, answered.args, reply) {
			c.redis.set(sticky, true)
		}
		return reply
	case upstream.LogsIn(role, answered.args) && !upstream.AcceptsLogin(role, reply):
		c.redis.set(sticky, true)
		c.set.queue.Fail("Redis left its login unanswered")
		return nil
	case role == command.ClientList:
		return c.set.amender.Amend(role, answered.args, reply)
	}

	c.applyRole(answered)
	if upstream.IsHandshake(role) {
		c.up.FollowHandshake(role, answered.args, c.used)
		c.set.login.FollowDedicated(role, answered.args, c.up)
	}
	return c.set.login.WithOwnID(role, reply)
}

// applyRole follows a command that Redis has accepted.
func (c *Conn) applyRole(accepted *call) {
	switch accepted.role {
	case command.Multi:
		c.redis.set(inMulti, true)
	case command.Discard:
		c.redis.endTransaction()
	case command.Watch:
		c.redis.set(watching, true)
		c.redis.watch = Watch{Slot: accepted.req.Target.Slot, Asking: accepted.req.Retry.Asking}
	case command.Unwatch:
		c.redis.set(watching, false)
	case command.Tracking:
		c.redis.set(tracking, upstream.Is(accepted.args[2], "on"))
	case command.Capa:
		c.followCapabilities(accepted.args)
	case command.Sticky, command.ClusterMode:
		c.redis.set(sticky, true)
	case command.Identity:
		c.limitReuse(irreplaceable)
	case command.Reset:
		c.redis = redisState{}
	default:
	}
}

func (c *Conn) appendReply(req *request.Request, reply resp.Reply) {
	if req.Tx != nil {
		const toRESP2 = false // the connection speaks the client's protocol
		req.Reply = req.Tx.AppendReply(req.Reply, reply, toRESP2)
	} else {
		req.Reply = c.up.Append(&req.ReplyBuffer, req.Reply, reply)
	}
}

func (c *Conn) takeOwnReply(own *call, reply resp.Reply) {
	switch own.use {
	case isTimestamp:
		c.arrived.timestamp = upstream.ParseTimestamp(reply, own.sent)
		c.up.NoteTimeReply(reply)
	case isMarker:
		c.takeMarkerReply(own.req, reply)
	case isRedirectProbe:
		own.req.TakeProbeReply(reply)
	case mustSucceed:
		if reply.IsError() {
			c.set.queue.Fail("its settings could not be repeated on another node: " + string(reply.Text()))
		}
	default:
	}
}

// finishCall drops the oldest call, which has had all its replies.
func (c *Conn) finishCall() {
	finished := c.calls.pop()
	finished.unannounced.End()
	if finished.use == completesRequest {
		c.finishRequest(finished.req)
	}
	switch {
	case c.isIdle():
		c.sent.inMulti = c.redis.has(inMulti)
		c.sent.unsure = false
	case c.calls.oldest().role == command.Stream:
		c.stopPairing()
	}
}

// finishRequest has a request that has all its replies delivered, or sent again.
func (c *Conn) finishRequest(req *request.Request) {
	if req.IsRead() && req.FollowsRedirect() {
		req.Resend()
		return
	}
	if c.takeMarkerRefusal(req) {
		req.Resend()
		return
	}
	if c.wasCutShort(req) {
		c.resumeOrClose(req)
		return
	}
	if c.takesOnlySubscriptions() {
		refuseIfRedirected(req)
	}
	if !c.set.reviewer.Review(req, c.Node()) {
		return
	}
	if fellShort(req) {
		c.set.Writes.to(c.Node()).noteUnconfirmed()
	}
	c.arrived.requests = append(c.arrived.requests, req)
	c.noteAnswered(req)
}
