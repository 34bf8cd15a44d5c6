package coherence

import "github.com/nearside/nearside/localcache"

// Reuse remembers what has come of keys' fills, so that Redis is asked for nothing
// that does not pay. A cell holds a key's tag and its state. A collision only
// misjudges a cost.
type Reuse []uint32

const (
	// A key whose last fills were all invalidated unread is only forwarded.
	maxStrikes = 8
	strikeMask = 0xf
	readBit    = 0x10 // it has been read since it last changed

	// A key that is read after each write of it is read back behind the next write.
	writtenBit  = 0x20 // a client wrote it while it was cached
	rereadBit   = 0x40 // and then it was missed
	refilledBit = 0x80 // its entry came from a refill

	// A key that is absent from a Cluster is not cached, so no read waits for its fill.
	absentBit = 0x100

	stateMask = 0x1ff

	// paidHits is how many hits pay for the two commands of a refill.
	paidHits = 2
)

// NewReuse returns a table that suits a cache of so many bytes, or of no limit.
func NewReuse(maxMemory int64) Reuse {
	const most = 1 << 18
	if maxMemory == 0 {
		return make(Reuse, most)
	}
	return make(Reuse, min(max(maxMemory/64, 1<<10), most))
}

func (u Reuse) get(hash uint64) (state uint32) {
	if held := u[hash%uint64(len(u))]; held&^stateMask == uint32(hash>>32)&^stateMask {
		return held & stateMask
	}
	return 0
}

func (u Reuse) set(hash uint64, state uint32) {
	u[hash%uint64(len(u))] = uint32(hash>>32)&^stateMask | state
}

func (u Reuse) changed(hash uint64, cached, wasHit bool) {
	switch state := u.get(hash); {
	case cached && !wasHit:
		u.set(hash, state&^(strikeMask|readBit)|min(state&strikeMask+1, maxStrikes))
	case state == 0:
	case cached:
		u.set(hash, state&^(strikeMask|readBit))
	default:
		u.set(hash, state&^readBit)
	}
}

func (u Reuse) noteAbsence(hash uint64, absent bool) {
	if absent != u.WasAbsent(hash) {
		u.set(hash, u.get(hash)^absentBit)
	}
}

// WasAbsent reports whether the key's last fill was not stored because of that.
func (u Reuse) WasAbsent(hash uint64) bool { return u.get(hash)&absentBit != 0 }

// KeepsChanging reports whether the key's fills have not been paying.
func (u Reuse) KeepsChanging(hash uint64) bool { return u.get(hash)&strikeMask == maxStrikes }

// missed reports whether a miss should go without a fill. A second read with no
// change in between shows that a fill pays again.
func (u Reuse) missed(hash uint64) (skip bool) {
	switch state := u.get(hash); {
	case state&strikeMask != maxStrikes:
		if state&writtenBit != 0 {
			u.set(hash, state&strikeMask|rereadBit)
		}
	case state&readBit == 0:
		u.set(hash, state|readBit)
		return true
	default:
		u.set(hash, 0)
	}
	return false
}

// SeenBefore notes a read that cannot be a fill, as in a transaction, and reports
// whether it is the second since the key changed.
func (u Reuse) SeenBefore(hash uint64) bool {
	state := u.get(hash)
	u.set(hash, state|readBit)
	return state&readBit != 0
}

// WorthRefill reports whether an entry's hits have paid for reading it again.
func WorthRefill(entry localcache.Info) bool { return entry.Bare != 0 && entry.Hits >= paidHits }

// Written notes that a client replaces a cached key's value or TTL, and reports whether to
// read it back. A refill that is not hit before the next write is the last.
func (u Reuse) Written(hash uint64, entry localcache.Info) (refill bool) {
	state := u.get(hash)
	if WorthRefill(entry) || (state&rereadBit != 0 && (entry.Hits > 0 || state&refilledBit == 0)) {
		u.set(hash, state&strikeMask|rereadBit|refilledBit)
		return true
	}
	u.set(hash, state&strikeMask|writtenBit)
	return false
}
