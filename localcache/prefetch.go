package localcache

import (
	"unsafe"

	"github.com/nearside/nearside/internal/prefetch"
)

const (
	// maxPrefetched is the most bytes of an entry's record that are prefetched. The processor sees a
	// longer copy coming.
	maxPrefetched = 256
	// chainPrefetched is how many records of a bucket are prefetched at most. Few keys lie further on.
	chainPrefetched = 3
)

// Lookup is a key that is about to be read.
//
// A read is mostly waits for memory: for the bucket, and then for each record in it up to the key's.
// Prefetching lets the waits of several reads overlap. It changes nothing, and like a [Reader] it
// takes no lock, so it must not run beside any other method of the cache.
type Lookup struct {
	shard  *shard
	hash   uint32
	record *link // the one that Prefetch has got to
}

// BeginLookup starts to load a key's bucket.
func (p *Part) BeginLookup(key Key) Lookup {
	l := Lookup{shard: p.shardOf(key), hash: indexHash(key.Hash, uint64(p.generation.Load().id))}
	if x := &l.shard.index; x.buckets > 0 {
		prefetch.Bytes(unsafe.Pointer(x.bucketOf(l.hash)), int(bucketSize))
	}
	return l
}

// Prefetch starts to load the entries of the lookups.
func Prefetch(lookups []Lookup) {
	for i := range lookups {
		l := &lookups[i]
		l.load(l.shard.index.chain(l.hash))
	}
	for range chainPrefetched - 1 {
		for i := range lookups {
			if l := &lookups[i]; l.record != nil && l.record.hash != l.hash {
				l.load(l.record.next)
			}
		}
	}
}

func (l *Lookup) load(r ref) {
	l.record = nil
	if r.isRecord() {
		l.record = l.shard.link(r)
		prefetch.Bytes(unsafe.Pointer(l.record), int(min(geometry[r.slab()].size, maxPrefetched)))
	}
}
