package coherence

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/tracking"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/policy"
)

const (
	// exactWithin is the longest round trip whose PTTL still answers TTL: with the
	// rounding to milliseconds, the answer is low by at most 10 ms.
	exactWithin = 9 * time.Millisecond
	// longestTTL keeps a deadline from overflowing.
	longestTTL = 100 * 365 * 24 * time.Hour
)

// Fill is a cached kind of read on its way through a line. If its reply is to be
// stored, a PTTL for each key goes ahead of it. It ends in one of these ways:
//   - stored, with a deadline counted from its sending;
//   - not stored, because a key changed meanwhile, a reply was an error or too large,
//     or the deadline has already passed;
//   - not stored, because Redis was not to track its keys (package tracking), or did not;
//   - not stored, because the key is absent from a node of a Cluster;
//   - kept back for its hash fields' TTLs (fieldttl.go);
//   - failed with its line.
//
// The zero Fill is ready, and one that has ended may begin again.
type Fill struct {
	Read Read
	// Prefix is the requests that go ahead of the read.
	Prefix []byte
	// Reply is the read's, in RESP3, lent as it was to Take.
	Reply resp.Reply
	// Track says that Redis is to track the read's keys.
	Track bool

	mirror   *Partition
	raw      []byte
	sent     time.Duration
	clears   uint64 // the mirror's, at the sending
	identity uint64
	probes   []probe
	fields   fieldProbe
	step     int              // replies so far
	tracked  bool             // Redis has done so
	newKeys  []localcache.Key // scratch

	replaces bool // it takes the place of an entry, whose standing with the policy was
	stamp    policy.Stamp
}

// probe is the PTTL of one key in a fill.
type probe struct {
	key     int // index in Read.Keys
	pttl    int64
	known   bool
	changed bool
}

// Begin prepares the fill of a planned read, or with store false only its comparison
// with the cache. It returns the number of replies, the read's included.
func (f *Fill) Begin(m *Partition, r *Read, raw []byte, store bool, now time.Duration) (replies int) {
	*f = Fill{Read: f.Read, Prefix: f.Prefix[:0], mirror: m, raw: append(f.raw[:0], raw...), sent: now, clears: m.clears, probes: f.probes[:0], newKeys: f.newKeys[:0]}
	f.Read.copyFrom(r, f.raw)
	if !store {
		return 1
	}
	switch {
	case len(r.Keys) > 1:
	case m.store.Reuse.missed(r.Keys[0].Hash):
		f.refuse(status.ReasonChurn)
		f.Track = f.admit() == tracking.Track // only an invalidation shows whether it goes on changing
		return 1
	case !m.store.Cache.Admits(r.Keys[0], now):
		f.refuse(status.ReasonChurn)
		return 1
	}
	admission := f.admit()
	if admission == tracking.Track {
		return f.addProbes()
	}
	f.refuse(status.ReasonBudget)
	if admission == tracking.ForwardAndCount {
		for i := range r.Keys {
			f.addProbe(i)
		}
	}
	return len(f.probes) + 1
}

// admit asks the budget about those of the read's keys that Redis does not track yet.
func (f *Fill) admit() tracking.Admission {
	m := f.mirror
	if !m.Tracking || !m.Selective {
		return tracking.Track
	}
	for _, key := range f.Read.Keys {
		if _, cached := m.part.Has(key, nil, f.sent); !cached {
			f.newKeys = append(f.newKeys, key)
		}
	}
	return m.budget.Admit(f.newKeys, f.Read.trackingShare)
}

// Again is Begin for a key that is read ahead of need, in place of the entry described.
func (f *Fill) Again(m *Partition, r *Read, raw []byte, old localcache.Info, now time.Duration) (replies int) {
	f.Begin(m, r, raw, false, now)
	f.replaces, f.stamp = true, old.Stamp
	m.store.Counts.Refills++
	m.budget.Tracked(r.Keys[0].Name)
	return f.addProbes()
}

func (f *Fill) addProbe(key int) {
	f.probes = append(f.probes, probe{key: key})
	f.Prefix = resp.AppendBulk(append(f.Prefix, "*2\r\n$4\r\nPTTL\r\n"...), f.Read.Keys[key].Name)
}

// addProbes makes it a fill whose reply is to be stored.
func (f *Fill) addProbes() (replies int) {
	m, r := f.mirror, &f.Read
	f.Track = true
	for i, key := range r.Keys {
		if r.kind == command.EachKey && !r.Changing {
			if _, cached := m.part.Has(key, r.variant, f.sent); cached {
				continue
			}
		}
		f.addProbe(i)
	}
	if len(f.probes) > 0 {
		f.identity = r.identity()
		m.pending[f.identity]++
	}
	if m.Server.FieldTTLs && r.isHash() {
		f.addFieldProbe()
		return len(f.probes) + 2
	}
	return len(f.probes) + 1
}

// Size returns the memory that the fill keeps for its next use.
func (f *Fill) Size() int { return cap(f.raw) + cap(f.Prefix) }

// Take takes the next reply, which must stay as it is until Store has returned.
func (f *Fill) Take(reply resp.Reply) {
	f.mirror.active = f
	f.tracked = f.mirror.TracksReads
	switch {
	case f.step < len(f.probes):
		f.probes[f.step].pttl, f.probes[f.step].known = reply.Int()
	case f.step == len(f.probes) && f.fields.asked:
		f.fields.reply = reply
	default:
		f.Reply = reply
	}
	f.step++
}

// invalidate notes that a key has changed since the fill's first reply, so that
// its PTTL may not be its value's.
func (f *Fill) invalidate(hash uint64) {
	for i, p := range f.probes {
		if f.Read.Keys[p.key].Hash == hash {
			f.probes[i].changed = true
		}
	}
}

// Store keeps the reply if it may. If it returns a request, the fill goes on: the
// caller sends that on the line, and gives its reply to Resume.
func (f *Fill) Store(maxSize int64, now time.Duration) (request []byte) {
	if len(f.probes) == 0 {
		return nil
	}
	f.notePresent()
	switch reason, ok := f.storable(); {
	case !f.Track:
	case !ok:
		f.refuse(reason)
	case f.Read.kind == command.EachKey:
		f.storeEach(maxSize, now)
	case int64(len(f.Reply)) > maxSize:
		f.refuse(status.ReasonTooLarge)
	case f.fields.asked:
		request = f.applyFieldTTLs(now)
	default:
		f.store(now)
	}
	f.mirror.active = nil
	return request
}

// notePresent tells the budget which of the read's keys exist.
func (f *Fill) notePresent() {
	allPresent := true
	for _, p := range f.probes {
		present := p.known && p.pttl != -2
		allPresent = allPresent && present
		if present && !f.Track {
			f.mirror.budget.Found(f.Read.Keys[p.key])
		}
	}
	if allPresent && f.Track {
		f.mirror.budget.Proven(f.newKeys)
	}
}

// End must follow each Begin, whatever has become of the fill.
func (f *Fill) End() {
	m := f.mirror
	m.active = nil
	f.Reply = nil
	f.fields.reply = nil
	if len(f.probes) == 0 || !f.Track {
		return
	}
	if m.pending[f.identity]--; m.pending[f.identity] == 0 {
		delete(m.pending, f.identity)
	}
}

func (f *Fill) refuse(reason status.Reason) { f.mirror.store.Counts.Uncached[reason]++ }

func (f *Fill) storable() (status.Reason, bool) {
	m := f.mirror
	switch {
	// safeguard: fill-error
	case f.Reply.IsError():
		return status.ReasonError, false
	case !m.canKeep(&f.Read):
		return status.ReasonNoTracking, false
	// safeguard: fill-untracked
	case !f.tracked && !f.Read.timed:
		return status.ReasonNoTracking, false
	// safeguard: fill-flushed
	case m.clears != f.clears:
		return status.ReasonChanged, false
	}
	for i := range f.probes {
		p := &f.probes[i]
		if !p.known {
			return status.ReasonError, false
		}
		p.changed = p.changed || m.ledger.changed.since(f.Read.Keys[p.key].Hash, f.sent)
		if p.changed && f.Read.kind != command.EachKey {
			return status.ReasonChanged, false
		}
	}
	return 0, true
}

func (f *Fill) store(now time.Duration) {
	m, r := f.mirror, &f.Read
	if f.replaces {
		m.part.Drop(r.Keys[0]) // or the entry would keep its deadline
		defer m.part.Restamp(r.Keys[0], f.stamp)
	}
	switch r.kind {
	case command.ManyKeys:
		m.tokens++
		marked := append(binary.LittleEndian.AppendUint64(nil, m.tokens), f.Reply...)
		// The first key goes last, in case it is named twice.
		for _, p := range f.probes[1:] {
			f.put(p, marked[:tokenSize], now)
		}
		f.put(f.probes[0], marked, now)
	case command.Seconds, command.Millis:
		f.put(f.probes[0], nil, now)
	default:
		f.put(f.probes[0], f.Reply, now)
	}
}

// storeEach stores an MGET's values as GET replies. A null is one only for a key
// that is absent: for a key of another type, GET gives an error.
func (f *Fill) storeEach(maxSize int64, now time.Duration) {
	probes, i := f.probes, 0
	for value := range f.Reply.Elements() {
		if len(probes) > 0 && probes[0].key == i {
			switch p := probes[0]; {
			case p.changed:
				f.refuse(status.ReasonChanged)
			case int64(len(value)) > maxSize:
				f.refuse(status.ReasonTooLarge)
			// safeguard: mget-null
			case value.IsNull() == (p.pttl == -2):
				f.put(p, value, now)
			}
			probes = probes[1:]
		}
		i++
	}
}

func (f *Fill) put(p probe, reply []byte, now time.Duration) {
	life := f.life(p, now)
	if life.Deadline <= now {
		f.refuse(status.ReasonChanged)
		return
	}
	m, key := f.mirror, f.Read.Keys[p.key]
	if m.Server.InCluster && !f.Read.relaxed {
		// Once a slot has begun to move, its absent keys are created on the other node, and
		// nothing tells this one.
		m.store.Reuse.noteAbsence(key.Hash, life.Absent)
		// safeguard: absent
		if life.Absent {
			f.refuse(status.ReasonAbsent)
			return
		}
	}
	m.fieldsExpire = m.fieldsExpire || f.fields.deadline != 0
	if f.Read.staleIfError > 0 {
		m.outlasts = true
		m.part.Keep(m.lease.renewed)
	}
	m.part.Put(key, f.Read.variant, reply, life, now)
	m.offer(&f.Read, key, len(reply), now)
}

// life counts from the sending, which is before Redis read its own clock. So the
// deadline is never late, and the two clocks need not agree.
func (f *Fill) life(p probe, now time.Duration) localcache.Life {
	life := localcache.Life{Deadline: f.sent + min(f.Read.maxAge, longestTTL), Absent: p.pttl == -2}
	if p.pttl >= 0 {
		// safeguard: ttl-from-sending
		life.Expiry = after(f.sent, p.pttl)
		// safeguard: ttl
		life.Deadline = min(life.Deadline, life.Expiry)
		life.Exact = now-f.sent <= exactWithin && p.pttl < longestTTL.Milliseconds()
	}
	if f.fields.deadline != 0 {
		life.Deadline = min(life.Deadline, f.fields.deadline)
	}
	return life
}

func after(moment time.Duration, millis int64) time.Duration {
	return moment + time.Duration(min(millis, longestTTL.Milliseconds()))*time.Millisecond
}

// Expiry returns when one of the read's keys expires, as far as is known, or 0.
func (f *Fill) Expiry(key localcache.Key, now time.Duration) time.Duration {
	life, cached := f.mirror.part.Has(key, nil, now)
	if !cached && len(f.probes) > 0 {
		life = f.life(f.probes[0], now)
	}
	return life.Expiry
}

// Compare holds the reply against the cache, and drops an entry that is wrong. Every
// change that Redis announced before the reply has been applied, and now is after
// Redis read its own clock, so an entry that is still there and differs is wrong.
// A timed one may be that much behind, and is only dropped.
func (f *Fill) Compare(now time.Duration) (cached, wrong bool) {
	m, r := f.mirror, &f.Read
	if f.Reply.IsError() && !f.Reply.HasCode("WRONGTYPE") {
		return false, false
	}
	kept, _, cached := m.lookup(nil, r, now)
	if !cached || r.isTTL() || bytes.Equal(kept, f.Reply) || (r.Spec.Flags&command.Unordered != 0 && resp.SameSet(kept, f.Reply)) {
		return cached, false
	}
	for _, key := range r.Keys {
		m.part.Drop(key)
	}
	return true, !r.timed && m.Server.Ordered
}
