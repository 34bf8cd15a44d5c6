package proxy

import (
	"sync"
	"time"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/socket"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/upstream"
)

// fetch is one read's call on a line. If it is a fill, a PTTL for each key goes
// ahead of the read. After the sending it belongs to the line's reader.
//
// A fill ends in one of these ways:
//   - stored, with a deadline counted from its sending;
//   - not stored, because a key was invalidated between its replies, a reply was an
//     error or too large, or the deadline has already passed;
//   - held back for its hash fields' TTLs (fieldttl.go);
//   - failed with its line.
//
// In all but the last, the slot gets the reply, unless it has been sent again since.
type fetch struct {
	mirror *mirror
	slot   *slot // nil for a self-check
	// session is the slot's, which may be recycled while an abandoned fetch is out.
	session *session
	read    read
	barrier bool // it only marks the slot's turn
	compare bool // the reply is compared with the cache
	sent    time.Duration

	probes  []probe
	fields  fieldProbe
	step    int    // replies so far
	clears  uint64 // the mirror's, at the first reply
	matched bool   // the cache had a reply to compare
	reply   []byte
	prefix  []byte // scratch for the requests ahead of the read
}

// probe is the PTTL of one key in a fill.
type probe struct {
	key     int // index in read.keys
	pttl    int64
	known   bool
	changed bool
}

var fetches = sync.Pool{New: func() any { return new(fetch) }}

func (m *mirror) newFetch(s *session, sl *slot) *fetch {
	f := fetches.Get().(*fetch)
	f.mirror, f.session, f.slot, f.sent = m, s, sl, s.now
	if sl != nil {
		sl.fetch = f
	}
	return f
}

func (f *fetch) recycle() {
	if cap(f.reply)+cap(f.read.Raw)+cap(f.prefix) <= socket.Large {
		*f = fetch{read: f.read, probes: f.probes[:0], reply: f.reply[:0], prefix: f.prefix[:0]}
		fetches.Put(f)
	}
}

// send sends a slot's read, as a fill if that can pay.
func (l *lane) send(sl *slot, r *read) {
	f := l.mirror.newFetch(l.session, sl)
	f.read.copyFrom(r)
	f.compare = r.mode == config.ModeShadow && !sl.silent
	if r.isCached() && sl.shadow != shadowHit {
		f.addProbes()
	}
	if !f.send(r.Raw) {
		sl.settle(retry)
	}
}

// sendBarrier sends a barrier that marks a waiting read's turn.
func (l *lane) sendBarrier(sl *slot) {
	f := l.mirror.newFetch(l.session, sl)
	f.barrier, sl.fenced = true, true
	if !l.line.Send(upstream.Call{Handler: f, Linger: true}) {
		sl.settle(retry)
	}
}

func (f *fetch) addProbes() {
	m, r := f.mirror, &f.read
	if len(r.keys) == 1 && m.srv.churn.skips(r.keys[0].Hash) {
		m.srv.counters.uncached[status.ReasonChurn].Add(1)
		return
	}
	for i, key := range r.keys {
		if r.kind == command.EachKey {
			if _, cached := m.part.Has(key, r.variant, f.sent); cached {
				continue
			}
		}
		f.probes = append(f.probes, probe{key: i})
		f.prefix = resp.AppendBulk(append(f.prefix, "*2\r\n$4\r\nPTTL\r\n"...), key.Name)
	}
	if m.line.FieldTTLs() {
		f.addFieldProbe()
	}
}

func (f *fetch) isFill() bool { return len(f.probes) > 0 }

func (f *fetch) send(request []byte) bool {
	m, r := f.mirror, &f.read
	call := upstream.Call{Handler: f, Replies: len(f.probes) + 1, Sent: f.sent}
	if f.fields.asked {
		call.Replies++
	}
	// Reading an expired hash field deletes it, so such a read is a write too.
	call.Linger = m.line.FieldTTLs() && (r.spec.Cache == command.HashFields || r.spec.Cache == command.WholeHash)
	if f.isFill() {
		m.fills.Add(1)
		m.pending.add(r)
	}
	m.scripts.sent(r.spec, f.sent)
	return m.line.Send(call, f.prefix, request)
}

// Reply implements upstream.Handler.
func (f *fetch) Reply(reply resp.Reply) {
	if f.step == 0 {
		f.mirror.active, f.clears = f, f.mirror.clears.Load()
	}
	switch {
	case f.step < len(f.probes):
		f.probes[f.step].pttl, f.probes[f.step].known = reply.Int()
	case f.step == len(f.probes) && f.fields.asked:
		f.fields.reply = keep(reply)
	default:
		f.reply = keepOrAppend(f.reply, reply)
	}
	f.step++
}

// invalidate notes that a key has changed since the fill's first reply, so that
// its PTTL may not be its value's.
func (f *fetch) invalidate(hash uint64) {
	for i, p := range f.probes {
		if f.read.keys[p.key].Hash == hash {
			f.probes[i].changed = true
		}
	}
}

// Done implements upstream.Handler.
func (f *fetch) Done(err error) upstream.Flusher {
	m, heldBack := f.mirror, false
	m.active = nil
	if !f.barrier {
		m.scripts.done(f.read.spec)
	}
	if err == nil && f.compare {
		f.compareWithCache()
	}
	if err == nil && f.isFill() && !f.matched {
		heldBack = f.fill()
	}
	flusher := f.deliver(err)
	if !heldBack {
		f.finish()
	}
	return flusher
}

func (f *fetch) finish() {
	if f.isFill() {
		f.mirror.pending.remove(&f.read)
		f.mirror.fills.Add(-1)
	}
	f.recycle()
}

// deliver completes the slot, if it is still this fetch's.
func (f *fetch) deliver(err error) upstream.Flusher {
	s, sl := f.session, f.slot
	if sl == nil {
		return nil
	}
	s.mu.Lock()
	defer s.unlock()
	if sl.fetch != f {
		return nil
	}
	l := sl.lane
	switch {
	case f.barrier:
		sl.fetch = nil
	case err != nil || l.redirected(sl, f.reply) || sl.behindRedirect():
		sl.settle(retry)
	default:
		if !sl.silent {
			sl.add(f.reply)
			f.count(sl)
		}
		sl.settle(done)
	}
	l.advance()
	return s.completed()
}

// count records a client's read that Redis has answered.
func (f *fetch) count(sl *slot) {
	m, r := f.mirror, &f.read
	if !r.isCached() {
		m.srv.counters.uncached[r.reason].Add(1)
		return
	}
	wouldHit := sl.lane.judgeShadow(sl, f.matched)
	if wouldHit {
		m.srv.counters.shadowHits.Add(1)
	} else {
		m.srv.counters.misses.Add(1)
	}
	for _, key := range r.keys {
		if m.tap.Wants(key.Hash) && !resp.Reply(f.reply).IsError() {
			now := clock.Now()
			life, cached := m.part.Has(key, nil, now)
			if !cached && f.isFill() {
				life = f.life(f.probes[0], now)
			}
			m.tap.Read(advice.Read{
				Key: key.Name, Hash: key.Hash, Hit: wouldHit, Size: len(f.reply) / len(r.keys), Expiry: life.Expiry, Now: now,
			})
		}
	}
}
