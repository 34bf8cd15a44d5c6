package proxy

import (
	"time"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
)

// tokenSize is the length of the number that marks a ManyKeys reply's share under
// each of its keys as coming from one fill.
const tokenSize = 8

// hit is the hit test for s.read, and appends the reply if it passes: the lease
// holds and no deadline has passed. Its callers see to it that the read's turn has
// come, that s.now was read since, and under strict that a barrier has returned.
func (s *session) hit(dst []byte, m *mirror, resp3 bool) ([]byte, bool) {
	r, start := &s.read, len(dst)
	if !m.line.Leased(s.now, s.cfg.Cache.MaxStaleness) {
		return dst, false
	}
	dst, life, ok := m.lookup(dst, r, s.now)
	if !ok {
		return dst[:start], false
	}
	s.hits++
	s.justHit = true
	for _, key := range r.keys {
		m.warm.note(key)
		if s.tap.Wants(key.Hash) {
			s.tap.Read(advice.Read{
				Key: key.Name, Hash: key.Hash, Hit: true, Size: (len(dst) - start) / len(r.keys), Expiry: life.Expiry, Now: s.now,
			})
		}
	}
	if s.nextCheck--; s.nextCheck <= 0 {
		s.selfCheck(m)
	}
	if !resp3 && !resp.SameInRESP2(dst[start:]) {
		s.scratch = append(s.scratch[:0], dst[start:]...)
		dst = resp.AppendRESP2(dst[:start], s.scratch, r.spec.Shape(r.Args))
	}
	return dst, true
}

// lookup appends a read's cached reply in RESP3. Without one it may append rubbish.
func (m *mirror) lookup(dst []byte, r *read, now time.Duration) ([]byte, localcache.Life, bool) {
	switch r.kind {
	case command.EachKey:
		return m.lookupEach(dst, r, now)
	case command.ManyKeys:
		return m.lookupJoint(dst, r, now)
	case command.Seconds, command.Millis:
		_, life, ok := m.part.Get(nil, r.keys[0], nil, now)
		return resp.AppendInt(dst, timeToLive(life, r.kind, now)), life, ok && knowsTTL(life)
	default:
		return m.part.Get(dst, r.keys[0], r.variant, now)
	}
}

// lookupEach puts an MGET together from GET replies. If anything was invalidated
// meanwhile they may be from either side of an MSET, so it starts over.
func (m *mirror) lookupEach(dst []byte, r *read, now time.Duration) (out []byte, life localcache.Life, ok bool) {
	const attempts = 4
	for range attempts {
		drops := m.drops.Load()
		out = resp.AppendHeader(dst, resp.Array, len(r.keys))
		for _, key := range r.keys {
			if out, life, ok = m.part.Get(out, key, r.variant, now); !ok || len(out)-len(dst) > maxAssembled {
				return out, life, false
			}
		}
		if m.drops.Load() == drops {
			return out, life, true
		}
	}
	return out, life, false
}

// maxAssembled bounds an MGET reply that is put together locally.
const maxAssembled = 16 << 20

// lookupJoint finds a reply under its first key, and the same token under the rest.
func (m *mirror) lookupJoint(dst []byte, r *read, now time.Duration) ([]byte, localcache.Life, bool) {
	start := len(dst)
	dst, life, ok := m.part.Get(dst, r.keys[0], r.variant, now)
	end := len(dst)
	for _, key := range r.keys[1:] {
		if ok {
			dst, _, ok = m.part.Get(dst[:end], key, r.variant, now)
			ok = ok && string(dst[end:end+tokenSize]) == string(dst[start:start+tokenSize])
		}
	}
	if !ok {
		return dst, life, false
	}
	return append(dst[:start], dst[start+tokenSize:end]...), life, true
}

// has foretells the hit test, without counting as an access.
func (m *mirror) has(r *read, now, maxStaleness time.Duration) bool {
	if r.isTTL() {
		life, ok := m.part.Has(r.keys[0], nil, now)
		return ok && knowsTTL(life) && m.line.Leased(now, maxStaleness)
	}
	for _, key := range r.keys {
		if _, ok := m.part.Has(key, r.variant, now); !ok {
			return false
		}
	}
	return m.line.Leased(now, maxStaleness)
}

func knowsTTL(life localcache.Life) bool { return life.Expiry == 0 || life.Exact }

// timeToLive is the reply to TTL or PTTL, with Redis's rounding.
func timeToLive(life localcache.Life, unit command.Cache, now time.Duration) int64 {
	left := (life.Expiry - now).Milliseconds()
	switch {
	case life.Absent:
		return -2
	case life.Expiry == 0:
		return -1
	case unit == command.Seconds:
		return (left + 500) / 1000
	}
	return left
}
