// Package coherence holds the rules for when the cache may answer: how a read is
// planned, how a fill is stored, when a line is behind, and the hit test itself, whose
// every condition is in hit.go.
//
// It touches no socket, goroutine or lock, and reads no clock. Its callers pass
// the time, and tell a Mirror what its line has received, in wire order.
package coherence

import (
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
)

// Turn says where a read stands when it takes the hit test.
type Turn uint8

// The turns.
const (
	// AtOnce is a read with nothing of its client's in flight.
	AtOnce Turn = iota
	// InTurn is one that has waited for its client's earlier commands on the line, and for
	// the barrier that was due when it arrived. It is tested right behind those.
	InTurn
	// AfterBarrier is InTurn behind a barrier that was sent after the read arrived.
	AfterBarrier
	// Disconnected is AtOnce while Redis cannot be reached.
	Disconnected
)

// Hit is the hit test. It appends the read's reply in RESP3, and may append rubbish
// if it fails. The caller has seen to it that Redis accepts the client's login, and
// that the mirror is that of the client's user and database. Plan has just given the
// read ModeCache, which no read gets under a rule against it or while the store is paused.
func (m *Partition) Hit(dst []byte, r *Read, turn Turn, now time.Duration) ([]byte, localcache.Life, bool) {
	if !m.mayServe(r, turn, now) {
		return dst, localcache.Life{}, false
	}
	if turn == Disconnected {
		return m.lookupStale(dst, r, now)
	}
	// The cache gives nothing at or past its deadline: promise 2, and max-age.
	return m.lookup(dst, r, now)
}

func (m *Partition) mayServe(r *Read, turn Turn, now time.Duration) bool {
	switch {
	case turn == Disconnected:
		return m.mayServeStale(r, now)
	case !m.isSound(r, now):
		return false
	// safeguard: withheld
	case turn == AtOnce && m.Withholds(r.Keys):
		return false // promise 4: another line may be behind what this entry shows
	case r.timed:
		return true // its deadline is max-staleness, and writes drop it themselves
	// safeguard: behind
	case turn == AtOnce && m.Behind():
		return false // promises 3 and 4: a reply has gone out that the line may be behind
	case !m.passed(r.Barrier):
		return false // likewise, since its barrier got only errors
	// safeguard: sample-life
	case !m.isSampled(r, now):
		return false // promises 4 and 7, where only samples show a SWAPDB or a revoked grant
	case turn == AfterBarrier:
		return true // nothing can be fresher
	// safeguard: strict
	case r.Strict:
		return false // promise 5 under strict
	}
	// safeguard: lease-ends
	return m.Leased(now, r.maxStaleness)
}

// isSound holds the conditions that no barrier can mend.
func (m *Partition) isSound(r *Read, now time.Duration) bool {
	switch {
	case m.stranded:
		return false // its line has closed
	case !m.Grants.hold(now):
		return false // promise 7: the user's grants used to be checked, and are not now
	// safeguard: silent-in-flight
	case m.ledger.silent.touch(r.Keys):
		return false // promise 4: another reply may have shown a change that Redis does not announce
	case r.timed:
		return true
	// safeguard: poll-life
	case m.ledger.polled != 0 && now-m.ledger.polled >= r.pollLife():
		return false // promise 4: another proxy may have answered a SWAPDB
	// safeguard: owns-slots
	case !m.ownsSlots(now, r.maxStaleness):
		return false // promise 5: a Cluster announces no moved slot
	}
	return m.Tracking
}

// PollLife is how long hits rest on a poll for the changes that Redis does not announce,
// unless max-staleness is longer. So by then every proxy has noticed a SWAPDB, or serves no hits.
const PollLife = 1500 * time.Millisecond

func (r *Read) pollLife() time.Duration { return max(PollLife, r.maxStaleness) }

func (m *Partition) isSampled(r *Read, now time.Duration) bool {
	return !m.NeedsSamples() || isRecent(m.samples.checked, now, r.pollLife())
}

func (m *Partition) ownsSlots(now, maxStaleness time.Duration) bool {
	return isRecent(m.ledger.vouched, now, maxStaleness)
}

// Leased is promise 5: the line was in step with Redis less than maxStaleness ago.
func (m *Partition) Leased(now, maxStaleness time.Duration) bool {
	return m.Tracking && isRecent(m.lease.renewed, now, maxStaleness)
}

// isRecent takes a moment of zero for never.
func isRecent(moment, now, life time.Duration) bool { return moment != 0 && now-moment < life }

// mayServeStale is stale-if-error, which suspends promises 4 and 5 alone.
func (m *Partition) mayServeStale(r *Read, now time.Duration) bool {
	contact := min(m.lease.renewed, m.ledger.vouched)
	switch {
	// safeguard: stale-strict
	case r.Strict:
		return false
	// safeguard: stale-behind
	case m.lease.paid < m.dueOnNode():
		return false // promise 3: the news may have been a write
	// safeguard: stale-grants
	case m.Grants.Failed:
		return false
	// safeguard: stale-life
	case !isRecent(contact, now, r.staleIfError):
		return false
	}
	for _, key := range r.Keys {
		// safeguard: stale-attempted
		if m.ledger.attempted.since(key.Hash, contact) {
			return false // promise 3
		}
	}
	return true
}

// WouldHit says whether a read that arrives now would hit in its turn, without
// counting as an access.
func (m *Partition) WouldHit(r *Read, turn Turn, now time.Duration) bool {
	return m.mayServe(r, turn, now) && m.holds(r, now)
}

// TurnFor returns the earliest turn in which a read that cannot hit at once would, and
// whether there is one. It does not count as an access.
func (m *Partition) TurnFor(r *Read, now time.Duration) (turn Turn, cached bool) {
	switch {
	case !m.isSound(r, now) || !m.holds(r, now):
		return InTurn, false
	case m.mayServe(r, InTurn, now):
		return InTurn, true
	}
	return AfterBarrier, true
}

// holds reports whether the mirror has a read's entries.
func (m *Partition) holds(r *Read, now time.Duration) bool {
	if r.isTTL() {
		life, ok := m.part.Has(r.Keys[0], nil, now)
		return ok && knowsTTL(life)
	}
	for _, key := range r.Keys {
		if _, ok := m.part.Has(key, r.variant, now); !ok {
			return false
		}
	}
	return true
}

const (
	// maxAssembled bounds an MGET reply that is put together locally.
	maxAssembled = 16 << 20
	// tokenSize is the length of the number that marks a ManyKeys reply's share under
	// each of its keys as coming from one fill.
	tokenSize = 8
)

// lookup appends a read's cached reply. No invalidation is applied meanwhile, so a
// reply from several entries is one snapshot.
func (m *Partition) lookup(dst []byte, r *Read, now time.Duration) (out []byte, life localcache.Life, ok bool) {
	switch r.kind {
	case command.EachKey:
		out = resp.AppendHeader(dst, resp.Array, len(r.Keys))
		for _, key := range r.Keys {
			if out, life, ok = m.part.Get(out, key, r.variant, now); !ok || len(out)-len(dst) > maxAssembled {
				return out, life, false
			}
		}
		return out, life, true
	case command.ManyKeys:
		return m.lookupJoint(dst, r, now)
	case command.Seconds, command.Millis:
		_, life, ok = m.part.Get(nil, r.Keys[0], nil, now)
		return resp.AppendInt(dst, TimeToLive(life, r.kind, now)), life, ok && knowsTTL(life)
	default:
		return m.part.Get(dst, r.Keys[0], r.variant, now)
	}
}

// lookupStale is lookup as of the last contact with Redis, so that max-age does not cut
// stale-if-error short. TTLs run on.
func (m *Partition) lookupStale(dst []byte, r *Read, now time.Duration) (out []byte, life localcache.Life, ok bool) {
	contact := m.lease.renewed
	if r.isHash() && m.fieldsExpire {
		contact = now // the deadline may be a field's TTL
	}
	for _, key := range r.Keys {
		if life, ok = m.part.Has(key, nil, contact); !ok || (life.Expiry != 0 && now >= life.Expiry) {
			return dst, life, false
		}
	}
	if r.isTTL() {
		return resp.AppendInt(dst, TimeToLive(life, r.kind, now)), life, knowsTTL(life)
	}
	return m.lookup(dst, r, contact)
}

// lookupJoint finds a reply under its first key, and the same token under the rest.
func (m *Partition) lookupJoint(dst []byte, r *Read, now time.Duration) ([]byte, localcache.Life, bool) {
	start := len(dst)
	dst, life, ok := m.part.Get(dst, r.Keys[0], r.variant, now)
	end := len(dst)
	for _, key := range r.Keys[1:] {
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

func knowsTTL(life localcache.Life) bool { return life.Expiry == 0 || life.Exact }

// TimeToLive is the reply to TTL or PTTL, with Redis's rounding.
func TimeToLive(life localcache.Life, unit command.Cache, now time.Duration) int64 {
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
