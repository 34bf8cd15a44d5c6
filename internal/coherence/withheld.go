package coherence

import "github.com/nearside/nearside/localcache"

// A fill's reply may be held until the node's other lines have caught up with it. Its entry
// is stored at once, so that invalidations find it. But a hit on it would show the same news,
// so such a hit has to wait as long as the reply does.

// Withheld is the keys of such a fill.
type Withheld struct {
	mirror *Partition
	hashes []uint64
}

// Withhold keeps keys from hitting at once, until Released is called.
func (m *Partition) Withhold(keys []localcache.Key) *Withheld {
	w := &Withheld{mirror: m}
	for _, key := range keys {
		w.hashes = append(w.hashes, key.Hash)
	}
	m.withheld.add(w.hashes, 1)
	return w
}

// Released lets the keys hit.
func (w *Withheld) Released() { w.mirror.withheld.add(w.hashes, -1) }

// Withholds reports whether any of the keys is withheld.
func (m *Partition) Withholds(keys []localcache.Key) bool { return m.withheld.hasAny(keys) }

// keyCounts is a bag of keys, by hash. A collision errs on the safe side.
type keyCounts map[uint64]int

func (k *keyCounts) add(hashes []uint64, sign int) {
	if *k == nil {
		*k = keyCounts{}
	}
	for _, hash := range hashes {
		(*k)[hash] += sign
		if (*k)[hash] == 0 {
			delete(*k, hash)
		}
	}
}

func (k keyCounts) hasAny(keys []localcache.Key) bool {
	if len(k) == 0 {
		return false // nearly always, so a hit pays for no look-up
	}
	for _, key := range keys {
		if k[key.Hash] > 0 {
			return true
		}
	}
	return false
}
