package shared

import (
	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// This file is a pipeline's writes and whole transactions. A write never updates the cache.
// Redis sends its invalidations on the same connection, and they are applied before its reply
// goes out, so the client's next read cannot hit the old value. Only what Redis does not
// announce, the write's effects, is dropped by the proxy.

// write sends a write or a whole transaction.
func (p *pipeline) write(req *request.Request) {
	if !req.Shared.Prefetched && req.Next() != nil && p.conn.Cache.Occupied() {
		p.prefetchWrites(req)
	}
	// safeguard: write-behind-reads
	if p.waiting > 0 {
		p.sendWaiting()
	}
	p.shadow.sendWaiting()
	p.enter(req, request.OnShared)

	call := p.common.writes.Get()
	*call = writeCall{pipeline: p, req: req}
	if effects := req.Effects(p.node.InvalidatesLocally()); effects.Any() {
		call.effects = new(effects)
		call.silent = p.node.Coherence.BeginWrite(call.effects)
		p.common.backend.InvalidateEarly(p.node, effects)
		p.common.order.NoteSwap(p.queue, req, call.effects)
	}
	load, prefix := loadOf(req, p.conn)
	p.conn.Send(call, load, prefix, req.Raw)

	if req.Tx == nil {
		p.common.Sizes.NoteStored(req)
		p.afterWrite(call, &req.Command)
		return
	}
	for i := range req.Tx.Commands {
		cmd := &req.Tx.Commands[i]
		if cmd.IsRead() {
			p.afterQueuedRead(req.Tx, cmd)
		} else {
			p.afterWrite(call, cmd)
		}
	}
}

// prefetchWrites loads the entries that afterWrite will look for, for a run of writes.
func (p *pipeline) prefetchWrites(first *request.Request) {
	lookups := make([]localcache.Lookup, 0, prefetchDepth)
	for req := first; req != nil && len(lookups) < prefetchDepth; req = req.Next() {
		if req.State() != request.Unsent || !req.Spec.Replaces || len(req.Args) < 2 {
			break
		}
		req.Shared.Prefetched = true
		lookups = append(lookups, p.conn.Cache.PrefetchTarget(localcache.NewKey(req.Args[1])))
	}
	if len(lookups) > 1 {
		localcache.Prefetch(lookups)
	}
}

// afterQueuedRead follows a read that has gone to Redis inside a transaction.
func (p *pipeline) afterQueuedRead(tx *request.Transaction, read *request.Command) {
	b := p.common.backend
	b.Counts.Uncached[status.ReasonDedicated]++
	if tx.Cacheable() && b.AnswersLocally(config.LocalTransactions) {
		p.common.Refills.afterTransaction(p.conn, read)
	}
}

// afterWrite follows a command that may change data, right behind its sending.
func (p *pipeline) afterWrite(call *writeCall, cmd *request.Command) {
	b := p.common.backend
	b.Counts.Writes++
	if !p.conn.Cache.Occupied() {
		return
	}
	names := cmd.Spec.AppendKeys(p.common.keys[:0], cmd.Args)
	for i, name := range names {
		key := localcache.NewKey(name)
		p.written.add(key)
		if i > 0 {
			continue
		}
		if call.req.Tx == nil && cmd.Spec.AlwaysChanges(cmd.Args) && !p.node.InvalidatesLocally() {
			call.watched = p.conn.Cache.WatchWrite(key, b.Now)
		}
		if cmd.Spec.Replaces || cmd.Spec.Flags&command.ChangesOnlyTTL != 0 {
			p.common.Refills.afterWrite(p.conn, cmd.Spec, key)
		}
	}
	clear(names)
	p.common.keys = names
}

// writeDone takes the outcome of a write. Its own invalidations have been applied.
func (p *pipeline) writeDone(req *request.Request, hold *upstream.Hold, err error) {
	if p.queue.Status() == request.Ended {
		return
	}
	defer p.advance()
	p.leave(req)
	if err != nil {
		// safeguard: lost-write
		req.Lose("the outcome of its write is unknown")
		return
	}
	if p.reviewer.Review(req, p.node) {
		p.deliver(req, hold)
	}
}

// writeCall is one write on a shared connection. It implements upstream.Call.
type writeCall struct {
	pipeline *pipeline
	req      *request.Request

	effects *coherence.Effects     // nil if Redis announces all that it changes
	silent  *coherence.SilentWrite // keeps those from hitting while it is in flight
	watched bool                   // the cache checks that its invalidation comes in time
}

// Reply implements upstream.Call.
func (c *writeCall) Reply(reply resp.Reply) {
	req := c.req
	if req.Retry.Asking {
		req.Retry.Asking = false // that was ASKING's reply
		return
	}
	if !req.TakeProbeReply(reply) {
		c.pipeline.appendReply(req, reply)
	}
}

// Done implements upstream.Call.
func (c *writeCall) Done(hold *upstream.Hold, err error) {
	p := c.pipeline
	req := c.req
	b := p.common.backend
	if err != nil && b.AnyStale {
		effects := req.Effects(coherence.AllWrites)
		p.node.Coherence.NoteAttempt(&effects, b.Host.Now())
	}
	if c.effects != nil && (err != nil || mayHaveBegun(req)) {
		p.node.Apply(c.effects, b.Host.Now())
	}
	c.silent.End()
	if c.watched {
		p.conn.Cache.WriteAnswered(err == nil && !resp.Reply(req.Reply).IsError())
	}

	*c = writeCall{}
	p.common.writes.Put(c)
	p.writeDone(req, hold, err)
}

// mayHaveBegun reports whether Redis may have carried out any of a request that it has answered.
func mayHaveBegun(req *request.Request) bool {
	return req.Tx != nil || req.IsScript() || !coherence.NeverBegan(req.Reply)
}
