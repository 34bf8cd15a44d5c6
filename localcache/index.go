package localcache

import (
	"math/bits"
	"unsafe"
)

// The index is a chained hash table that grows by linear hashing: it splits or
// merges one bucket at a time, so it is never rebuilt and its size follows the
// number of records closely. It keeps 2 to 2.5 buckets for each record, so most
// lookups touch one bucket and one record.
//
// A chain ends in a ref of no slab. Its slot bits are free, and hold the
// bucket's policy.History.

const (
	bucketSize     = uint32(unsafe.Sizeof(ref(0)))
	bucketsPerPage = pageSize / bucketSize

	// indexCost is the most that the index takes for one record, in bytes.
	indexCost = int64(bucketSize * 5 / 2)
)

// index belongs to a shard, under that shard's lock.
type index struct {
	buckets uint32
	records uint32
	pages   []unsafe.Pointer
}

func (x *index) bucket(i uint32) *ref {
	return (*ref)(unsafe.Add(x.pages[i/bucketsPerPage], i%bucketsPerPage*bucketSize))
}

// home returns the number of a hash's bucket. There must be one.
func (x *index) home(hash uint32) uint32 {
	mask := uint32(1)<<bits.Len32(x.buckets-1) - 1
	i := hash & mask
	if i >= x.buckets {
		i &= mask >> 1
	}
	return i
}

func (x *index) bucketOf(hash uint32) *ref { return x.bucket(x.home(hash)) }

// chain returns the first record in a hash's bucket, or the chain's end.
func (x *index) chain(hash uint32) ref {
	if x.buckets == 0 {
		return 0
	}
	return *x.bucketOf(hash)
}

func (s *shard) link(r ref) *link { return (*link)(s.slabs.at(r)) }

// pointerTo returns the place in the index that refers to a record.
func (s *shard) pointerTo(r ref) *ref {
	at := s.index.bucketOf(s.link(r).hash)
	for *at != r {
		at = &s.link(*at).next
	}
	return at
}

// endOf returns the place where a bucket's chain ends.
func (s *shard) endOf(bucket *ref) *ref {
	for bucket.isRecord() {
		bucket = &s.link(*bucket).next
	}
	return bucket
}

// addToIndex adds a record whose hash is set.
func (s *shard) addToIndex(r ref) {
	x := &s.index
	x.records++
	for x.buckets < 2*x.records {
		if x.buckets%bucketsPerPage == 0 {
			x.pages = append(x.pages, s.slabs.pool.take())
		}
		added := x.buckets
		*x.bucket(added) = 0
		x.buckets++
		if added > 0 {
			// The new bucket takes over from the one that differs in the top bit.
			split := added &^ (1 << (bits.Len32(added) - 1))
			*x.bucket(added) = *s.endOf(x.bucket(split))
			s.rehome(split)
		}
	}
	s.pushHome(r)
	s.cache.used.Add(indexCost)
}

func (s *shard) removeFromIndex(r ref) {
	x := &s.index
	*s.pointerTo(r) = s.link(r).next
	x.records--
	for 2*x.buckets > 5*x.records {
		x.buckets--
		s.rehome(x.buckets)
		if x.buckets%bucketsPerPage == 0 {
			s.slabs.pool.give(pop(&x.pages))
		}
	}
	s.cache.used.Add(-indexCost)
}

// rehome puts each record of a bucket where it now belongs.
func (s *shard) rehome(i uint32) {
	bucket := s.index.bucket(i)
	r := *bucket
	*bucket = *s.endOf(bucket)
	for r.isRecord() {
		next := s.link(r).next
		s.pushHome(r)
		r = next
	}
}

func (s *shard) pushHome(r ref) {
	l := s.link(r)
	bucket := s.index.bucketOf(l.hash)
	l.next = *bucket
	*bucket = r
}

// indexHash folds in the owner of a name, so that equal names of many
// generations or lists do not share a bucket.
func indexHash(nameHash, owner uint64) uint32 {
	return uint32(nameHash) ^ uint32(owner*goldenRatio>>32)
}
