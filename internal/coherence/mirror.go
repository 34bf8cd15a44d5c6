package coherence

import (
	"time"

	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/tracking"
	"github.com/nearside/nearside/localcache"
)

// Store is the cache that all mirrors share.
type Store struct {
	Cache    *localcache.Cache
	Counts   *status.Snapshot
	Observer Observer
	Reuse    Reuse
	// Paused says that another process serves the same clients, whose writes this one's
	// lines know nothing of.
	Paused bool

	sequence sequence
}

// Observer hears of what leaves the cache other than by eviction or expiry.
type Observer interface {
	Invalidated(name []byte, hash uint64)
	Flushed()
}

// Server is what a line's server does, as far as the rules care.
type Server struct {
	// Ordered says that its pushes are known to come in order with its replies.
	Ordered bool
	// FieldTTLs says that it can expire hash fields.
	FieldTTLs bool
	// InCluster says that its keys may move to another node.
	InCluster bool
}

// Grants is what a line's user may do. The lines of one user share it.
type Grants struct {
	// Until is when the latest check of the user's ACL stops counting. It is 0 if
	// none has ever worked, and then samples show an outside change.
	Until time.Duration
	// Failed says that Redis now refuses a check that used to work.
	Failed bool
	// Gets and TTL say that the user may run both GET and MGET, or TTL, on all its
	// keys. Only then is one command's reply derived from another's.
	Gets, TTL bool
	// NoFills and NoHashes say that it may not send what all fills need, or those of hashes.
	NoFills, NoHashes bool
}

// Polled reports whether ACL GETUSER has ever worked for the user.
func (g *Grants) Polled() bool { return g.Until != 0 }

func (g *Grants) hold(now time.Duration) bool {
	switch {
	case !g.Polled():
		return true // samples stand in for the check
	// safeguard: grants-failed
	case g.Failed:
		return false
	// safeguard: grants-life
	case now >= g.Until:
		return false
	}
	return true
}

// Partition is a line's part of the cache, with the fills on their way into it. It is
// always a prefix of Redis's history.
type Partition struct {
	Server Server
	Grants *Grants
	// Tracking says that Redis announces changes to the keys read on the line.
	Tracking bool
	// Selective says that the line can choose which reads those are.
	Selective bool
	// TracksReads says that the reads whose replies are arriving now were chosen.
	TracksReads bool

	budget   *tracking.Budget
	store    *Store
	part     *localcache.Part
	ledger   *NodeState
	lease    lease
	stranded bool
	// It has stored a key with stale-if-error, and a reply with a field that expires.
	outlasts, fieldsExpire bool

	withheld keyCounts
	samples  samples
	canary   canary

	clears  uint64
	tokens  uint64
	pending map[uint64]int     // the fills in flight, by their reads' identities
	active  *Fill              // has had some of its replies
	awaited map[uint64]*change // by key hash: replies that wait for their fields' TTLs
}

// NewPartition returns an empty mirror for a line of the ledger's node.
func (s *Store) NewPartition(ledger *NodeState, grants *Grants, budget *tracking.Budget) *Partition {
	return &Partition{
		Grants: grants, store: s, part: s.Cache.NewPart(), ledger: ledger, budget: budget,
		pending: map[uint64]int{}, awaited: map[uint64]*change{},
	}
}

// Invalidate applies an invalidation, and describes the entry that it dropped, if any.
func (m *Partition) Invalidate(name []byte, now time.Duration) (key localcache.Key, info localcache.Info, found bool) {
	m.store.Counts.Invalidations++
	key = localcache.NewKey(name)
	info, found = m.drop(key, now)
	return key, info, found
}

// InvalidateAgain applies, at its place in wire order, an invalidation that Invalidate has had ahead of that.
func (m *Partition) InvalidateAgain(name []byte, now time.Duration) {
	m.remove(localcache.NewKey(name), now)
}

// drop removes a key that has changed, and takes note of that.
func (m *Partition) drop(key localcache.Key, now time.Duration) (info localcache.Info, found bool) {
	info, found = m.remove(key, now)
	m.store.Reuse.changed(key.Hash, found, info.Hits > 0)
	m.store.Observer.Invalidated(key.Name, key.Hash)
	return info, found
}

// remove removes a key, and voids any fill of it that is half read.
func (m *Partition) remove(key localcache.Key, now time.Duration) (info localcache.Info, found bool) {
	if !m.part.Empty() {
		info, found = m.part.Take(key, now)
	}
	if m.active != nil {
		// safeguard: fill-invalidated
		m.active.invalidate(key.Hash)
	}
	if c := m.awaited[key.Hash]; c != nil {
		c.count++
	}
	if m.canary.hash == key.Hash {
		m.canary.announce()
	}
	return info, found
}

// Clear drops everything, and voids every fill in flight.
func (m *Partition) Clear(cause status.Cause) {
	m.clears++
	m.samples.forget()
	m.canary.announce()
	if !m.part.Empty() {
		m.store.Counts.Flushes[cause]++
		m.store.Observer.Flushed()
		m.part.Flush()
	}
}

// KeepStale keeps the entries of a line that has closed, for stale-if-error alone.
func (m *Partition) KeepStale() { m.stranded = true }

// Close is Clear for good.
func (m *Partition) Close() {
	m.stranded = true
	m.Clear(status.CauseDisconnect)
	m.part.Close()
}

// Occupied reports whether it holds entries or has fills in flight.
func (m *Partition) Occupied() bool { return len(m.pending) > 0 || !m.part.Empty() }

// Filling reports whether a fill for the same read is probably in flight.
func (m *Partition) Filling(r *Read) bool { return len(m.pending) > 0 && m.pending[r.identity()] > 0 }

// Inspect describes an entry, without counting as an access.
func (m *Partition) Inspect(key localcache.Key, now time.Duration) (localcache.Info, bool) {
	return m.part.Inspect(key, now)
}

// Lookup names a key's entry for localcache.Prefetch.
func (m *Partition) Lookup(key localcache.Key) localcache.Lookup {
	return localcache.Lookup{Part: m.part, Key: key}
}
