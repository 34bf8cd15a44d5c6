package proxy

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream"
)

// mirror is a line's part of the cache, with the fills on their way into it. Only
// the line's reader stores or invalidates, and so does both in wire order.
type mirror struct {
	srv  *Server
	line *upstream.Line
	part *localcache.Part

	fills   atomic.Int64  // in flight
	checks  atomic.Int64  // self-checks in flight
	drops   atomic.Uint64 // counts up after each invalidation or clearing
	clears  atomic.Uint64
	pending pendingFills
	warm    warmKeys
	scripts scripts

	// Owned by the line's reader.
	active  *fetch            // has had some of its replies
	watched map[uint64]*watch // by key hash: replies that wait for their fields' TTLs
	tokens  uint64
	tap     advice.Tap
	scratch []byte
}

func (srv *Server) newMirror(line *upstream.Line) upstream.Mirror {
	m := &mirror{srv: srv, line: line, part: srv.cache.NewPart(), watched: map[uint64]*watch{}, tap: srv.advisor.NewTap()}
	m.warm.room.Store(maxWarmKeys)
	return m
}

// Invalidate implements upstream.Mirror.
func (m *mirror) Invalidate(name []byte) {
	key := localcache.NewKey(name)
	found, wasHit := m.part.Drop(key)
	m.drops.Add(1)
	if m.active != nil {
		m.active.invalidate(key.Hash)
	}
	if w := m.watched[key.Hash]; w != nil {
		w.changes++
	}
	m.srv.churn.invalidated(key.Hash, found, wasHit)
	m.srv.counters.invalidations.Add(1)
	m.srv.advisor.Invalidated(name, key.Hash)
}

// Clear implements upstream.Mirror.
func (m *mirror) Clear(cause status.Cause) {
	if !m.part.Empty() {
		m.srv.counters.flushes[cause].Add(1)
		m.srv.advisor.Flushed()
	}
	m.clears.Add(1)
	m.part.Flush()
	m.drops.Add(1)
}

// Occupied implements upstream.Mirror. A fill stores before it stops counting, so
// the order of the two looks matters.
func (m *mirror) Occupied() bool { return m.fills.Load() > 0 || !m.part.Empty() }

// Tick implements upstream.Mirror.
func (m *mirror) Tick(now time.Duration) {
	m.warm.touch(m, now)
	if m.stuckInScript(now) && !m.scripts.asking.Swap(true) {
		go m.relieveReads()
	}
}

// Close implements upstream.Mirror.
func (m *mirror) Close() {
	m.Clear(status.CauseDisconnect)
	m.part.Close()
}

// filling reports whether a fill for the same read is probably in flight.
func (m *mirror) filling(r *read) bool { return m.pending.has(r.identity(), r.variant) }

// identity stands for all of a read's keys.
func (r *read) identity() uint64 {
	id := r.keys[0].Hash
	for _, key := range r.keys[1:] {
		id = id*31 + key.Hash
	}
	return id
}

// pendingFills remembers the fills in flight by a hash. A collision costs at most
// a second fetch, so it needs no lock.
type pendingFills [2048]atomic.Uint64

var variantSeed = maphash.MakeSeed()

func (p *pendingFills) cell(identity uint64, variant []byte) (*atomic.Uint64, uint64) {
	mark := identity ^ maphash.Bytes(variantSeed, variant)
	return &p[mark%uint64(len(p))], mark
}

func (p *pendingFills) has(identity uint64, variant []byte) bool {
	cell, mark := p.cell(identity, variant)
	return cell.Load() == mark
}

func (p *pendingFills) add(r *read) {
	cell, mark := p.cell(r.identity(), r.variant)
	cell.Store(mark)
}

func (p *pendingFills) remove(r *read) {
	cell, mark := p.cell(r.identity(), r.variant)
	cell.CompareAndSwap(mark, 0)
}
