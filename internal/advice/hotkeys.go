package advice

import (
	"cmp"
	"slices"
	"strings"
)

const (
	hotBuckets = 128
	hotWays    = 8
	maxHotName = 256 // bytes kept of a name
)

// HotKey is a key and an estimate of its recent reads. A name of over 256 bytes
// is cut there, and ends in "...".
type HotKey struct {
	Key   string
	Reads uint64
}

// hotKeys runs the Space-Saving algorithm in each bucket: a new key takes the place, and
// inherits the rank, of the lowest. So a key that has over an eighth of its
// bucket's reads is never lost, however many others pass through.
type hotKeys [hotBuckets]hotBucket

// hotBucket has hotWays keys, each at the same index of every array.
type hotBucket struct {
	hashes [hotWays]uint64
	ranks  [hotWays]uint64
	reads  [hotWays]uint64 // the part of the rank that is the key's own
	names  [hotWays][]byte
}

func (h *hotKeys) add(name []byte, hash, weight uint64) {
	b := &h[hash%hotBuckets]
	way := slices.Index(b.hashes[:], hash)
	if way < 0 || b.reads[way] == 0 { // an unused way has the hash 0, and no name yet
		if way < 0 {
			way = slices.Index(b.ranks[:], slices.Min(b.ranks[:]))
		}
		b.hashes[way] = hash
		b.reads[way] = 0
		b.names[way] = append(b.names[way][:0], name[:min(len(name), maxHotName)]...)
		if len(name) > maxHotName {
			b.names[way] = append(b.names[way], "..."...)
		}
	}
	b.ranks[way] += weight
	b.reads[way] += weight
}

func (h *hotKeys) halve(times int) {
	for i := range h {
		for way := range hotWays {
			h[i].ranks[way] >>= times
			h[i].reads[way] >>= times
		}
	}
}

func (h *hotKeys) list() []HotKey {
	keys := make([]HotKey, 0, hotBuckets*hotWays)
	for i := range h {
		for way, reads := range h[i].reads {
			if reads > 0 {
				keys = append(keys, HotKey{Key: string(h[i].names[way]), Reads: reads})
			}
		}
	}
	return keys
}

// hottest sorts keys, and returns the n most read.
func hottest(keys []HotKey, n int) []HotKey {
	slices.SortFunc(keys, func(a, b HotKey) int {
		return cmp.Or(cmp.Compare(b.Reads, a.Reads), strings.Compare(a.Key, b.Key))
	})
	return keys[:min(max(n, 0), len(keys))]
}
