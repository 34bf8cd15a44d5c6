package shared

import (
	"errors"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// This file is a pipeline's reads that go to Redis. A miss goes as a fill: a PTTL for each key
// and then the read, whose reply is stored on its way back. readcall.go does the storing.

// send sends a client's read, as a fill if its plan has it cached.
func (p *pipeline) send(req *request.Request, read *coherence.Read) {
	load, prefix := loadOf(req, p.conn)
	if !read.Cached() {
		call := p.newCall(req, plainRead)
		call.reason = read.Reason
		p.conn.Send(call, load, prefix, req.Raw)
		return
	}

	kind := fillRead
	if read.Mode == config.ModeShadow {
		kind = comparedRead
	}
	call := p.newCall(req, kind)
	store := req.Shadow != request.WouldHit // then the entry is there already
	now := p.common.backend.Now
	load.Replies = call.fill.Begin(p.conn.Cache, read, req.Raw, store, now)
	call.sendFill(load, req.Raw, now)
}

// sendBarrier has a waiting read's turn wait for its barrier.
func (p *pipeline) sendBarrier(req *request.Request) {
	p.conn.Barrier(p.newCall(req, barrier), req.Shared.Barrier)
}

// newCall makes the call whose outcome counts for a read, in place of any earlier one.
func (p *pipeline) newCall(req *request.Request, kind callKind) *readCall {
	call := p.common.reads.get(p.conn, kind, p)
	call.req = req
	call.sent = p.common.backend.Now
	req.Shared.Call = call
	return call
}

// readDone implements readOwner.
func (p *pipeline) readDone(call *readCall, hold *upstream.Hold, err error) {
	req := call.req
	if !call.isCurrent() || p.queue.Status() == request.Ended {
		return
	}
	defer p.advance()

	switch {
	case call.kind == barrier:
		req.Shared.Call = nil
	case errors.Is(err, upstream.ErrOutOfStep):
		p.common.Sizes.suspect(req)
		p.resend(req, request.Suspect)
	case err != nil:
		p.common.Sizes.suspect(req)
		p.resend(req, request.DedicatedOnly)
	case req.BehindRedirect():
		p.resend(req, request.Shareable)
	default:
		p.takeRead(call, hold)
	}
}

// takeRead gives a client's read Redis's reply.
func (p *pipeline) takeRead(call *readCall, hold *upstream.Hold) {
	req := call.req
	wouldHit := p.shadow.wouldHaveHit(req, call.wasCached)
	p.leave(req)
	p.appendReply(req, call.reply)
	if !p.reviewer.Review(req, p.node) {
		return
	}
	if req.IsEcho() {
		p.conn.User().CacheHandshake(req.Handshake(), call.reply, call.sent)
	}
	p.countRead(call, wouldHit)
	p.deliver(req, hold)
}

// countRead records a client's read that Redis has answered.
func (p *pipeline) countRead(call *readCall, wouldHit bool) {
	b := p.common.backend
	switch {
	case call.kind == plainRead:
		b.Counts.Uncached[call.reason]++
		return
	case wouldHit:
		b.Counts.ShadowHits++
	default:
		b.Counts.Misses++
	}
	if call.reply.IsError() {
		return
	}
	keys := call.fill.Read.Keys
	for _, key := range keys {
		if !p.common.misses.Wants(key.Hash) {
			continue
		}
		p.common.misses.Read(advice.Read{
			Key:    key.Name,
			Hash:   key.Hash,
			Hit:    wouldHit,
			Size:   len(call.reply) / len(keys),
			Expiry: call.fill.Expiry(key, b.Now),
			Now:    b.Now,
		})
	}
}
