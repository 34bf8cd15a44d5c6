package localcache

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// Reader reads a cache without locking, for a caller that has a lock of its own. Any number of
// Readers may be used at once, but never beside a method of the Cache or of one of its Parts.
//
// Readers on different cores then share no memory that they write, except that an access
// changes its entry's stamp. Under LRU that is once in a millisecond at most. Of two accesses
// at the same instant the policy may hear of only one.
//
// One goroutine owns a Reader at a time. It serves any cache, and needs no closing.
type Reader struct {
	rng   rand.PCG
	tally uint32 // the number of the shard in whose tally it counts the hits of all shards
}

var readersMade atomic.Uint32

// NewReader returns a Reader. Keep about one for each core.
func NewReader() Reader { return Reader{tally: readersMade.Add(1) % shardCount} }

// Seed sets the source of the chance that LFU needs. With the same seeds and calls, any Reader has the same effect.
func (r *Reader) Seed(seed1, seed2 uint64) { r.rng.Seed(mix(seed1), mix(seed2)) }

// Get is [Part.Get], except that it leaves an entry in place that is past its deadline.
func (r *Reader) Get(p *Part, dst []byte, key Key, variant []byte, now time.Duration) (out []byte, life Life, ok bool) {
	s := p.shardOf(key)
	_, e := s.find(p.generation.Load(), key)
	if e == nil || now >= e.deadline {
		return dst, Life{}, false
	}
	dst, ok = s.appendReply(dst, e, variant)
	if !ok {
		return dst, Life{}, false
	}
	s.recordHit(e, now, &r.rng, p.cache.shards[r.tally].tally)
	return dst, e.life(), true
}
