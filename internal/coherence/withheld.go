package coherence

import "github.com/nearside/nearside/localcache"

// The caller may hold a fill's reply until the node's other connections have caught up with it.
// Its entry is stored at once all the same, so that invalidations find it. But a hit on that entry
// would show just what the held reply does, so such a hit has to wait for as long as the reply.

// withheldKeys is the keys of a partition's fills whose replies are being held.
type withheldKeys struct {
	counts keyCounts
}

// Withhold keeps the keys from hitting AtOnce, until Released is called on the result.
func (w *withheldKeys) Withhold(keys []localcache.Key) *Withheld {
	var hashes []uint64
	for _, key := range keys {
		hashes = append(hashes, key.Hash)
	}
	w.counts.add(hashes)
	return &Withheld{counts: w.counts, hashes: hashes}
}

// Withholds reports whether any of the keys is withheld.
func (w *withheldKeys) Withholds(keys []localcache.Key) bool { return w.counts.hasAny(keys) }

// Withheld is the handle of one call of Withhold.
type Withheld struct {
	counts keyCounts
	hashes []uint64
}

// Released lets the keys hit again. It must be called exactly once.
func (w *Withheld) Released() { w.counts.remove(w.hashes) }
