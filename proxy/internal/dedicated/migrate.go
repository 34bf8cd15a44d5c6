package dedicated

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/clientstate"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// In an upgrade, a subscriber or a blocked worker moves to the new process together with its
// connection. This file describes a connection for that, and goes on with it on the other side.

// Describe returns nil if the client can do without the connection, or if that has more state
// than a description holds. Otherwise it also returns the client's first request that is not on it.
func (c *Conn) Describe() (described *clientstate.Connection, unsent *request.Request) {
	if !c.isDescribable() {
		return nil, nil
	}
	described = &clientstate.Connection{
		Subscriptions: c.redis.subscriptions,
		Tracking:      c.redis.has(tracking),
		Sticky:        c.redis.has(sticky),
		Irreplaceable: c.reuse == irreplaceable,
		RanScript:     c.ranScript,
		Prefixed:      c.sent.last == lastPrefix,
	}
	next := c.set.queue.Head()
	for _, owed := range c.calls.All() {
		switch {
		case owed.use == isTimestamp:
			described.Owed = append(described.Owed, nil)
		case owed.req == next && isPlainCommand(&owed):
			described.Owed = append(described.Owed, bytes.Clone(next.Raw))
			describeSlices(described, next.Slices, c.set.backend.Host.Now())
			next = next.Next()
		default:
			return nil, nil
		}
	}
	described.Conn = c.up.Describe(c.set.queue.Topology.IsCluster())
	described.Conn.Redirects = c.redirects
	described.Conn.HearsNoWrite = !c.redis.hearsKeyspace
	return described, next
}

func (c *Conn) isDescribable() bool {
	switch {
	case c.purpose != forClient || c.up.User() == nil:
		return false
	case c.life != open || c.sent.last == lastQuit || c.unblock.state != neverUnblocked:
		return false // it is on its way out
	case c.redis.has(inMulti|watching) || c.sent.inMulti:
		return false
	case c.framing != paired || c.sent.unsure:
		return false
	}
	return c.isBlocked() || (c.isIdle() && c.isNeeded())
}

// isPlainCommand reports whether a call's bytes are all that there is to its request.
func isPlainCommand(owed *call) bool {
	if owed.use != completesRequest || owed.role != command.Plain {
		return false
	}
	return owed.req.Tx == nil && owed.req.Gather == nil && owed.req.Origin == request.FromClient
}

func describeSlices(described *clientstate.Connection, pop *request.PopSlices, now time.Duration) {
	if pop == nil {
		return
	}
	described.Sliced = true
	described.SliceLeft = pop.SliceEnd - now
	if pop.Deadline != 0 {
		described.TimeoutLeft = max(pop.Deadline-now, 1)
	}
}

// Adopt goes on with a connection to a node that another process has described, and returns its handler.
func (s *Set) Adopt(socket wire.Conn, node *upstream.Node, described *clientstate.Connection) wire.Handler {
	conn := &Conn{set: s, reuse: spent} // nothing says what it has carried
	lent, handler := node.Adopt(socket, described.Conn, conn)
	s.add(conn, lent)

	for i, raw := range described.Owed {
		if len(raw) == 0 {
			conn.expect(call{use: discard, smallReply: true})
			continue
		}
		req := s.queue.Blank()
		req.Raw = append(req.Raw, raw...)
		req.Slices = slicesAt(described, i, s.backend.Now)
		s.queue.Push(req, command.Lookup(resp.Split(nil, raw)))
		s.queue.NoteSent(req, node)
		req.Move(request.OnDedicated)
		conn.expectRequest(req)
		s.Writes.noteWrite(node, conn)
	}

	conn.redis.subscriptions = described.Subscriptions
	conn.redis.set(tracking, described.Tracking)
	conn.redis.set(sticky, described.Sticky)
	conn.redis.hearsKeyspace = !described.Conn.HearsNoWrite
	conn.redirects = described.Conn.Redirects
	conn.ranScript = described.RanScript
	conn.sent.needsTime = false
	if described.Irreplaceable {
		conn.limitReuse(irreplaceable)
	}
	if described.Prefixed {
		conn.sent.last = lastPrefix
	}
	return handler
}

// slicesAt returns the slices of the request at an index of Owed, or nil.
func slicesAt(described *clientstate.Connection, index int, now time.Duration) *request.PopSlices {
	isClients := func(raw []byte) bool { return len(raw) > 0 }
	if !described.Sliced || slices.ContainsFunc(described.Owed[index+1:], isClients) {
		return nil
	}
	pop := &request.PopSlices{SliceEnd: now + described.SliceLeft}
	if described.TimeoutLeft != 0 {
		pop.Deadline = now + described.TimeoutLeft
	}
	return pop
}
