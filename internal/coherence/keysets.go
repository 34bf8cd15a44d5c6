package coherence

import (
	"time"

	"github.com/nearside/nearside/localcache"
)

// These two sets know keys by their hashes alone. Each lists keys that must not be served or
// stored, so a collision costs a hit and never gives a wrong reply.

// keyCounts is a set of keys in which a key may be several times. Its zero value is empty.
type keyCounts map[uint64]int

func (k *keyCounts) add(hashes []uint64) {
	if *k == nil {
		*k = keyCounts{}
	}
	for _, hash := range hashes {
		(*k)[hash]++
	}
}

// remove undoes one add of the same hashes.
func (k keyCounts) remove(hashes []uint64) {
	for _, hash := range hashes {
		k[hash]--
		if k[hash] == 0 {
			delete(k, hash)
		}
	}
}

func (k keyCounts) hasAny(keys []localcache.Key) bool {
	if len(k) == 0 {
		return false // it nearly always is empty, so a hit pays for no look-up
	}
	for _, key := range keys {
		if k[key.Hash] > 0 {
			return true
		}
	}
	return false
}

const keyTimeCells = 4096

// keyTimes remembers when something last happened to each key, in fixed memory. Its zero value is ready.
type keyTimes struct {
	all   time.Duration                // when it last happened to every key at once
	cells *[keyTimeCells]time.Duration // nil until the first set
}

func (k *keyTimes) set(hash uint64, now time.Duration) {
	if k.cells == nil {
		k.cells = new([keyTimeCells]time.Duration)
	}
	k.cells[hash%keyTimeCells] = now
}

func (k *keyTimes) setAll(now time.Duration) { k.all = now }

// since reports whether it may have happened to a key at that moment or later.
func (k *keyTimes) since(hash uint64, moment time.Duration) bool {
	if k.all >= moment {
		return true
	}
	return k.cells != nil && k.cells[hash%keyTimeCells] >= moment
}
