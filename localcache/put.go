package localcache

import (
	"bytes"
	"time"
)

// Put adds or replaces one reply, which may be empty, and copies what it keeps.
// With an empty variant it keeps the life alone. It counts as an access, and
// under LRM as a modification if it replaces a reply.
//
// On a live entry the Deadline becomes the earlier of the two, and the rest of
// the life is replaced unless only the old one is Exact.
//
// Put makes room by the policy. It reports false, and counts a refusal, if
// there is none or if the name or variant is over 16,000 bytes. An entry whose
// reply could not be replaced is dropped.
func (p *Part) Put(key Key, variant, reply []byte, life Life, now time.Duration) (kept bool) {
	c := p.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	g := p.generation.Load()
	if c.closed || g.id == 0 {
		return false
	}
	if now >= life.Deadline {
		p.Drop(key)
		return false
	}
	if len(variant) == 0 {
		reply = nil
	}
	w := write{generation: g, key: key, variant: variant, reply: reply, life: life, now: now}
	if len(key.Name) <= maxNameSize && len(variant) <= maxNameSize {
		for {
			// Making room needs other shards, and may remove this very entry,
			// so each attempt plans afresh.
			s := p.lock(key)
			kept, lacking := s.tryPut(&w)
			s.mu.Unlock()
			if kept {
				return true
			}
			if lacking == 0 || !c.makeRoom(lacking, now) {
				break
			}
		}
	}
	c.refused++
	if _, held := p.Has(key, variant, now); held && len(variant) > 0 {
		p.Drop(key)
	}
	return false
}

// write holds the arguments of a Put.
type write struct {
	generation     *generation
	key            Key
	variant, reply []byte
	life           Life
	now            time.Duration
}

// layout is the form that an entry will have after a write.
type layout struct {
	life    Life
	variant []byte // of the reply that the entry's own record holds
	reply   storedReply
	wide    bool
	hasList bool
	slab    slabID
	rebuild bool  // the record has to be written anew
	addRun  bool  // the new reply goes on the list
	oldRun  ref   // the run that it replaces there, or 0
	cost    int64 // of the entry's record and the new run
}

// plan lays out the result of a write to an entry, which is nil for a new key.
func (w *write) plan(e *entry) layout {
	l := layout{life: w.life, rebuild: e == nil}
	if e != nil {
		if old := e.life(); old.Exact && !w.life.Exact {
			l.life = old
		}
		l.life.Deadline = min(e.deadline, w.life.Deadline)
		l.variant = e.variant()
		l.reply = e.reply()
		l.hasList = e.hasList()
	}
	if len(w.variant) > 0 {
		l.addRun = true
		vacant := len(l.variant) == 0 && !l.hasList
		if vacant || bytes.Equal(l.variant, w.variant) {
			// The new reply goes in the entry's own record if it fits. Either way the old one leaves.
			l.rebuild = true
			reply := store(w.reply)
			if wideHeader+len(w.key.Name)+len(w.variant)+len(reply.data) <= splitSize {
				l.variant = w.variant
				l.reply = reply
				l.addRun = false
			} else {
				l.variant = nil
				l.reply = storedReply{}
			}
		}
	}
	if l.addRun {
		l.rebuild = l.rebuild || !l.hasList
		l.hasList = true
		l.cost = newRunCost(len(w.variant), len(w.reply))
	}
	size := narrowHeader
	l.wide = l.hasList || !fitsNarrow(w.key.Name, l.variant, l.life)
	if l.wide {
		size = wideNameOffset(l.hasList) + len(l.variant)
	}
	l.rebuild = l.rebuild || l.wide != e.isWide()
	k := kindPersistent
	if l.life.Expiry != 0 {
		k = kindVolatile
	}
	l.slab = slabFor(k, size+len(w.key.Name)+len(l.reply.data))
	l.cost += l.slab.cost() + indexCost
	return l
}

// tryPut carries out a write if there is room. If not, it returns how many
// bytes are lacking, or 0 if eviction would not help. It needs Cache.mu too.
func (s *shard) tryPut(w *write) (kept bool, lacking int64) {
	c := s.cache
	r, e := s.findLive(w.generation, w.key, w.now, true)
	l := w.plan(e)
	growth := l.cost
	if e != nil {
		growth -= r.slab().cost() + indexCost
		if l.addRun {
			l.oldRun = s.findRun(e, w.variant)
			if l.oldRun != 0 {
				growth -= s.runCost(l.oldRun)
			}
		}
	}
	if room := c.limit - c.used.Load(); growth > max(room, 0) {
		if room < 0 || l.cost > c.limit {
			return false, 0
		}
		return false, growth - room
	}
	// Beside the pages that the write fills, it may open one each for the
	// entry, the index, and the first, middle and last pieces.
	if s.slabs.total+int(l.cost/splitSize)+3 > maxSlots || !c.pages.reserve(int(l.cost/pageSize)+5) {
		return false, 0
	}
	s.apply(w, &l, r)
	return true, 0
}

// apply gives the entry r, or a new one if r is 0, its planned layout.
func (s *shard) apply(w *write, l *layout, r ref) {
	modified := r == 0 || s.policy.Name.ByModification() && len(w.variant) > 0 && s.holds(s.entry(r), w.variant)
	if l.rebuild || l.slab != r.slab() {
		r = s.build(w, l, r)
	}
	e := s.entry(r)
	if modified {
		e.setStamp(s.newStamp(e, w.now))
	} else {
		s.touch(e, w.now)
	}
	e.setLife(l.life)
	if len(w.variant) == 1 {
		e.bare[0] = w.variant[0]
	}
	if l.oldRun != 0 {
		s.removeRun(e, l.oldRun)
	}
	if l.addRun {
		s.addRun(r, w.variant, w.reply)
	}
}

// build writes an entry's record, in place of old unless that is 0.
func (s *shard) build(w *write, l *layout, old ref) ref {
	r := s.alloc(l.slab)
	e := s.entry(r)
	if old != 0 {
		*e = *s.entry(old)
	} else {
		id := w.generation.id
		*e = entry{link: link{hash: indexHash(w.key.Hash, uint64(id))}, generation: id}
	}
	if e.hasList() {
		*e.list() = *s.entry(old).list()
	} else if l.hasList {
		s.lastListID++
		*e.list() = list{id: s.lastListID}
	}
	e.setContent(w.key.Name, l)

	if old == 0 {
		w.generation.entries.Add(1)
		s.addToIndex(r)
		return r
	}
	s.redirect(old, r)
	if s.free(old) == r {
		return old
	}
	return r
}
