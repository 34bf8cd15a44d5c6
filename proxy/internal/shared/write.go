package shared

import (
	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/room"
)

// This file is a client's writes and whole transactions. A write never updates the cache.
// Redis sends its invalidations on the same connection, just after its reply and before the token
// that ends its batch. They are applied before the client gets the reply, so its next read cannot
// hit the old value. The proxy itself drops only the write's effects: the changes for which Redis
// sends no invalidation, such as SWAPDB's.

// write sends a write or a whole transaction.
func (l *inflightList) write(req *request.Request) {
	if l.isTransactionOfReads(req) {
		l.readTransaction(req)
		return
	}
	if !req.Shared.Prefetched && req.Next() != nil && l.conn.Cache.Occupied() {
		l.prefetchWrites(req)
	}
	// safeguard: reads-before-write
	if l.waiting > 0 {
		l.sendWaiting()
	}
	l.shadow.sendWaiting()
	l.enter(req, request.OnShared)

	call := l.common.writes.Get()
	call.inflight = l
	call.req = req
	call.conn = l.conn
	call.claim = l.claim(req)
	req.Shared.Call = call
	if req.Tx != nil || req.Spec.Flags&command.Unannounced != 0 || l.node.InvalidatesLocally() {
		l.beginEffects(call)
	}
	load, prefix := l.loadOf(req)
	l.conn.Give(call, load, prefix, req.Raw, &req.RawBuffer)

	if req.IsSpan() {
		l.afterSpan(call)
		return
	}
	if req.Tx == nil {
		l.common.Sizes.NoteStored(req)
		l.afterWrite(call, &req.Command)
		return
	}
	for i := range req.Tx.Commands {
		cmd := &req.Tx.Commands[i]
		if cmd.IsRead() {
			l.common.backend.Counts.Uncached[status.ReasonDedicated]++
		} else {
			l.afterWrite(call, cmd)
		}
	}
}

// beginEffects keeps the cache from serving what a write changes without an invalidation.
func (l *inflightList) beginEffects(call *writeCall) {
	effects := call.req.Effects(l.node.InvalidatesLocally())
	if !effects.Any() {
		return
	}
	call.effects = new(effects)
	call.unannounced = l.node.Coherence.BeginWrite(call.effects)
	l.common.backend.InvalidateEarly(l.node, effects)
	l.common.order.NoteSwap(l.queue, call.req, call.effects)
}

// prefetchWrites loads the entries that afterWrite will look for, for a run of writes.
func (l *inflightList) prefetchWrites(first *request.Request) {
	lookups := make([]localcache.Lookup, 0, prefetchDepth)
	for req := first; req != nil && len(lookups) < prefetchDepth; req = req.Next() {
		if req.State() != request.Unsent || req.IsSpan() || !req.Spec.Replaces || len(req.Args) < 2 {
			break
		}
		req.Shared.Prefetched = true
		lookups = append(lookups, l.conn.Cache.PrefetchTarget(localcache.NewKey(req.Args[1])))
	}
	if len(lookups) > 1 {
		localcache.Prefetch(lookups)
	}
}

// hasBeenRead reports whether a write has to be looked at: a key may be cached, or worth reading back.
func (l *inflightList) hasBeenRead() bool {
	return l.conn.Cache.Occupied() || (l.conn.Cache.EverFilled() && l.common.ReadAhead.isOn())
}

// afterWrite follows a command that may change data, right after its sending.
func (l *inflightList) afterWrite(call *writeCall, cmd *request.Command) {
	b := l.common.backend
	b.Counts.Writes++
	if !l.hasBeenRead() {
		return
	}
	names := cmd.Spec.AppendKeys(l.common.keys[:0], cmd.Args)
	for i, name := range names {
		key := localcache.NewKey(name)
		l.written.add(key)
		if i < maxKeysOfEvent {
			l.common.ReadAhead.noteWrite(l.hits.trailAt(call.req), l.conn, cmd.Spec, key)
		}
		if i > 0 {
			continue
		}
		if call.req.Tx == nil && !call.isCanary && cmd.Spec.AlwaysChanges(cmd.Args) && !l.node.InvalidatesLocally() {
			call.isCanary = l.conn.Cache.StartCanary(key, b.Now)
		}
	}
	clear(names)
	l.common.keys = names
}

// writeDone takes the outcome of a write. Its own invalidations have been applied.
func (l *inflightList) writeDone(req *request.Request, hold *upstream.Hold, err error) {
	if l.queue.Status() == request.Ended {
		return
	}
	defer l.advance()
	l.leave(req)
	if err != nil {
		// safeguard: lost-write
		req.Lose("the outcome of its write is unknown")
		return
	}
	if l.reviewer.Review(req, l.node) {
		l.deliver(req, hold)
	}
}

// writeCall is one write on a shared connection. It implements upstream.Call.
type writeCall struct {
	inflight *inflightList
	conn     *upstream.SharedConn
	req      *request.Request // nil once a transaction of reads has been recalled
	claim    room.Claim       // given back when it is done

	effects     *coherence.Effects          // nil if Redis announces all that it changes
	unannounced *coherence.UnannouncedWrite // keeps those from hitting while it is in flight
	isCanary    bool                        // the cache checks that its invalidation comes in time
	refused     bool                        // some reply has been an error
}

// Reply implements upstream.Call.
func (c *writeCall) Reply(reply resp.Reply) {
	req := c.req
	if req == nil {
		return
	}
	if req.Retry.Asking {
		req.Retry.Asking = false // that was ASKING's reply
		return
	}
	if !req.TakeProbeReply(reply) {
		c.refused = c.refused || reply.IsError()
		c.inflight.appendReply(req, reply)
	}
}

// Done implements upstream.Call.
func (c *writeCall) Done(hold *upstream.Hold, err error) {
	l := c.inflight
	req := c.req
	b := l.common.backend
	c.conn.Room.GiveBack(c.claim)
	if req == nil {
		c.unannounced.End()
		return
	}
	if err != nil && b.AnyStale {
		effects := req.Effects(coherence.AllWrites)
		l.node.Coherence.NoteAttempt(&effects, b.Host.Now())
	}
	if c.effects != nil && (err != nil || mayHaveBegun(req)) {
		l.node.Apply(c.effects, b.Host.Now())
	}
	c.unannounced.End()
	if c.isCanary {
		l.conn.Cache.WriteAnswered(err == nil && !c.refused)
	}

	isRefusedSpan := err == nil && c.refused && req.IsSpan()
	*c = writeCall{}
	l.common.writes.Put(c)
	if isRefusedSpan {
		l.refusedSpanDone(req, hold)
		return
	}
	l.writeDone(req, hold, err)
}

// mayHaveBegun reports whether Redis may have carried out any of a request that it has answered.
func mayHaveBegun(req *request.Request) bool {
	return req.Tx != nil || req.IsScript() || req.IsSpan() || !coherence.NeverBegan(req.Reply)
}
