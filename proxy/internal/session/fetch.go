package session

import (
	"errors"
	"time"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/upstream"
)

// fetch is one read's call on a line, or with no replies the barrier that marks a
// waiting read's turn. The request gets the reply, unless it has been sent again since.
type fetch struct {
	hub     *Frontend
	line    *upstream.SharedConn
	request *request // nil for a read of the proxy's own

	cached  bool // fill is in use
	fill    coherence.Fill
	compare bool          // the reply is compared with the cache
	reason  status.Reason // why it is not cached
	reply   resp.Reply
	resumed bool // the reply is for the fill's second request
}

func (h *Frontend) newFetch(line *upstream.SharedConn, e *request) *fetch {
	var f *fetch
	if n := len(h.spare.fetches); n > 0 {
		f, h.spare.fetches = h.spare.fetches[n-1], h.spare.fetches[:n-1]
	} else {
		f = &fetch{hub: h}
	}
	if f.line, f.request = line, e; e != nil {
		e.fetch = f
	}
	return f
}

// send puts a fill that has begun on its line.
func (f *fetch) send(load upstream.Load, raw []byte, now time.Duration) {
	f.cached = true
	load.Tracking = upstream.Untracked
	if f.fill.Track {
		load.Tracking = upstream.Tracked
	}
	f.line.Send(f, load, f.fill.Prefix, raw)
	f.line.Node().RefreshTrackingBudget(now)
}

// Reply implements upstream.Call.
func (f *fetch) Reply(reply resp.Reply) {
	if e := f.request; e != nil && e.fetch == f && e.takeProbe(reply) {
		return
	}
	if f.reply = reply; f.cached && !f.resumed {
		f.fill.Take(reply)
	}
}

// Done implements upstream.Call.
func (f *fetch) Done(hold *upstream.Hold, err error) {
	h := f.hub
	var now time.Duration
	var followUp []byte
	matched := false
	if f.cached {
		now = h.env.Host.Now()
	}
	switch {
	case f.resumed:
		f.fill.Resume(f.reply, now)
	case f.cached && err == nil:
		if matched = f.compare && f.compareWithCache(now); !matched {
			followUp = f.fill.Store(h.env.Config.Cache.MaxReplySize, now)
		}
	}
	if f.cached && hold != nil {
		hold.Add(f.line.Cache.Withhold(f.fill.Read.Keys))
	}
	if f.request == nil && !f.resumed {
		h.refills.inFlight--
		if err == nil {
			f.line.NoteOwnReply(f.reply)
		}
	}
	if e := f.request; e != nil && e.fetch == f && e.s.phase != ended {
		f.deliver(e, hold, matched, err, now)
	}
	if f.reply = nil; followUp != nil {
		f.resumed, f.request = true, nil
		f.line.Send(f, upstream.Load{Replies: 1, Tracking: upstream.Indifferent, Orders: true}, nil, followUp)
		return
	}
	if f.cached {
		f.fill.End()
	}
	if len(h.spare.fetches) < maxSpares && f.fill.Size() <= maxSpareBytes {
		f.line, f.request, f.cached, f.compare, f.resumed = nil, nil, false, false, false
		h.spare.fetches = append(h.spare.fetches, f)
	}
}

func (f *fetch) compareWithCache(now time.Duration) (cached bool) {
	if f.request == nil {
		f.hub.counts.SelfChecks++
	}
	return f.line.Compare(&f.fill, now)
}

func (f *fetch) deliver(e *request, hold *upstream.Hold, matched bool, err error, now time.Duration) {
	s, t := e.s, e.seat
	defer t.advance()
	if e.state == waiting {
		e.fetch = nil
		return
	}
	if e.shadow == shadowWaiting && !matched {
		t.demoteShadows()
	}
	wouldHit := e.shadow != shadowSent
	if t.leave(e); err != nil || s.queue.slots.behindRedirect(e) {
		if e.retry.avoidLine = err != nil; err != nil {
			s.hub.sizes.suspect(e)
			e.retry.unsafe = errors.Is(err, upstream.ErrOutOfStep)
		}
		e.again()
		return
	}
	if e.add(f.line, f.reply); !e.answered(f.line.Node()) {
		return
	}
	if e.spec == echoSpec && len(e.args) == 2 {
		f.line.User().CacheHandshake(e.handshake(), f.reply, s.now)
	}
	f.count(wouldHit, now)
	t.deliver(e, hold)
}

// count records a client's read that Redis has answered.
func (f *fetch) count(wouldHit bool, now time.Duration) {
	h, r := f.hub, &f.fill.Read
	switch {
	case !f.cached:
		h.counts.Uncached[f.reason]++
		return
	case wouldHit:
		h.counts.ShadowHits++
	default:
		h.counts.Misses++
	}
	for _, key := range r.Keys {
		if h.tap.Wants(key.Hash) && !f.reply.IsError() {
			h.tap.Read(advice.Read{Key: key.Name, Hash: key.Hash, Hit: wouldHit, Size: len(f.reply) / len(r.Keys), Expiry: f.fill.Expiry(key, now), Now: now})
		}
	}
}
