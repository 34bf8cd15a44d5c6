package localcache

import (
	"unsafe"

	"github.com/nearside/nearside/internal/prefetch"
)

const (
	cacheLine     = 64
	maxPrefetched = 4 * cacheLine // of a record; the processor sees a longer copy coming
)

// Lookup is a key that is about to be read from a part.
type Lookup struct {
	Part *Part
	Key  Key
}

func (l *Lookup) hash() uint32 { return indexHash(l.Key.Hash, uint64(l.Part.generation.Load().id)) }

// Prefetch starts to load the entries that are about to be read, and changes
// nothing. A read is mostly two waits for memory, for the bucket and then for the
// record. This way the waits of several reads overlap.
//
// Like a [Reader] it takes no lock, so it must not run beside a method of the cache.
func Prefetch(lookups []Lookup) {
	for i := range lookups {
		l := &lookups[i]
		s := l.Part.shardOf(l.Key)
		if x := &s.index; x.buckets > 0 {
			prefetch.Line(unsafe.Pointer(x.bucketOf(l.hash())))
		}
	}
	for i := range lookups {
		l := &lookups[i]
		s := l.Part.shardOf(l.Key)
		if r := s.index.chain(l.hash()); r.isRecord() {
			record, size := s.slabs.at(r), min(geometry[r.slab()].size, maxPrefetched)
			for at := uint32(0); at < size; at += cacheLine {
				prefetch.Line(unsafe.Add(record, at))
			}
			prefetch.Line(unsafe.Add(record, size-1))
		}
	}
}
