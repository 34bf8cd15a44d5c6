package shared

import (
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/readahead"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/proxy/internal/backend"
	"github.com/nearside/nearside/proxy/internal/freelist"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/room"
)

// readCall is one read on a shared connection, for a client or for the proxy itself. It
// implements upstream.Call. What is to be cached is stored even if the client has gone.
type readCall struct {
	calls *readCalls
	conn  *upstream.SharedConn
	owner readOwner
	req   *request.Request // nil for a read of the proxy's own; see isCurrent
	kind  callKind
	sent  time.Duration
	claim room.Claim // given back when it is done

	reason status.Reason    // why a plainRead is not cached
	fill   coherence.Fill   // in use from fillRead on
	guess  *readahead.Guess // nil unless it is read ahead

	reply     resp.Reply // the latest; it is lent until Done returns
	wasCached bool       // the cache had an entry for a comparedRead
}

// callKind is what is done with a call's reply.
type callKind uint8

const (
	barrier      callKind = iota // it has none, and only marks a waiting read's turn
	plainRead                    // nothing but passing it on
	fillRead                     // it is stored
	comparedRead                 // it is compared with the cache, and stored if that had no entry
	fieldTTLs                    // it is a hash fill's second reply, which completes the entry
)

// readOwner is told when a call's read has been answered, or its connection has closed.
type readOwner interface {
	readDone(call *readCall, hold *upstream.Hold, err error)
}

// isCurrent reports whether the client's read still waits for this call. It does not if it has
// been sent again since, and then its Request may even have been reused.
func (c *readCall) isCurrent() bool {
	return c.req != nil && c.req.Shared.Call == upstream.Call(c)
}

func (c *readCall) hasFill() bool { return c.kind >= fillRead }

// tracking returns whether Redis is to track the keys of a call whose fill has begun.
func (c *readCall) tracking() upstream.Tracking {
	if c.fill.Track {
		return upstream.Tracked
	}
	return upstream.Untracked
}

// sendFill sends a call whose fill has begun.
func (c *readCall) sendFill(load upstream.Load, raw []byte, now time.Duration) {
	load.Tracking = c.tracking()
	c.conn.Send(c, load, c.fill.Prefix, raw)
	c.conn.Node().RefreshTrackingBudget(now)
}

// Reply implements upstream.Call.
func (c *readCall) Reply(reply resp.Reply) {
	if c.isCurrent() && c.req.TakeProbeReply(reply) {
		return
	}
	c.reply = reply
	if c.kind == fillRead || c.kind == comparedRead {
		c.fill.Take(reply)
	}
}

// Done implements upstream.Call.
func (c *readCall) Done(hold *upstream.Hold, err error) {
	c.conn.Room.GiveBack(c.claim)
	c.claim = room.Claim{}

	var secondRequest []byte
	if c.hasFill() {
		secondRequest = c.store(err)
	}
	if c.hasFill() && hold != nil {
		// The reply is held, so no hit on its keys may show the same value any sooner.
		hold.Add(c.conn.Cache.Withhold(c.fill.Read.Keys))
	}
	if c.kind != fieldTTLs {
		c.owner.readDone(c, hold, err)
	}
	c.reply = nil

	if secondRequest != nil {
		c.kind = fieldTTLs
		c.req = nil
		load := upstream.Load{Replies: 1, Tracking: upstream.Indifferent, Traits: upstream.Traits{Orders: true}}
		c.conn.Send(c, load, nil, secondRequest)
		return
	}
	if c.hasFill() {
		c.fill.End()
	}
	c.calls.put(c)
}

// store ends the fill, unless that needs a second request, which it then returns.
func (c *readCall) store(err error) (secondRequest []byte) {
	b := c.calls.backend
	now := b.ReadClock()
	switch {
	case c.kind == fieldTTLs:
		c.fill.Resume(c.reply, now)
		return nil
	case err != nil:
		return nil
	case c.kind == comparedRead:
		c.wasCached = c.conn.Compare(&c.fill, now)
	}
	if c.wasCached {
		return nil
	}
	return c.fill.Store(b.Config.Cache.MaxReplySize, now)
}

// readCalls makes a backend's read calls, and keeps them for their next use.
type readCalls struct {
	backend *backend.Backend
	free    freelist.List[readCall]
}

func (r *readCalls) get(conn *upstream.SharedConn, kind callKind, owner readOwner) *readCall {
	call := r.free.Get()
	call.calls = r
	call.conn = conn
	call.kind = kind
	call.owner = owner
	call.wasCached = false
	return call
}

func (r *readCalls) put(call *readCall) {
	if call.fill.Size() > freelist.MaxBytes {
		return
	}
	call.conn = nil
	call.owner = nil
	call.req = nil
	call.guess = nil
	r.free.Put(call)
}
