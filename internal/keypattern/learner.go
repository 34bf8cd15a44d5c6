package keypattern

import (
	"math"
	"slices"
)

// Many is how many different keys must share a part before it counts as no secret.
const Many = 32

const (
	buckets = 512
	ways    = 4 // entries in each bucket
)

// Learner counts the different keys that share each part, in a table of 160 KB.
// It may count too few, and so hide a part, but never too many. It is not safe
// for concurrent use, and a copy learns apart from the original.
type Learner struct {
	needed int // how many different keys must share a part for it to be shown
	table  [buckets][ways]entry
}

// entry is what is known of one part.
type entry struct {
	part   uint64 // its hash
	keys   [Many]uint16
	count  uint8 // of keys, which holds a different fingerprint for each
	credit uint8 // rises with use, and falls when another part wants the place; 0 is free
}

// NewLearner returns a Learner that shows a part once the given number of keys
// share it, from 1 to [Many]. Only [Many] is enough to keep secrets.
func NewLearner(keys int) *Learner {
	return &Learner{needed: min(max(keys, 1), Many)}
}

// Learn notes that a key is in use. It allocates nothing, and keeps no part of the key.
func (l *Learner) Learn(key []byte) {
	fingerprint := uint16(hash(0, key[:min(len(key), MaxBytes)]))
	eachPart(key, func(p part) {
		e := l.admit(p.hash())
		if e != nil {
			e.add(fingerprint, l.needed)
		}
	})
}

// Pattern returns the pattern of a key, which need not have been learnt.
func (l *Learner) Pattern(key []byte) string { return render(key, l.isShared) }

func (l *Learner) isShared(p part) bool {
	e := l.find(p.hash())
	return e != nil && int(e.count) >= l.needed
}

func (l *Learner) find(part uint64) *entry {
	bucket := &l.table[part%buckets]
	for way := range bucket {
		if bucket[way].part == part {
			return &bucket[way]
		}
	}
	return nil
}

// admit returns a part's entry, or nil if it has none yet. A new part wears down
// the least used of its bucket, so ids that pass by once displace each other.
func (l *Learner) admit(part uint64) *entry {
	known := l.find(part)
	if known != nil {
		return known
	}
	bucket := &l.table[part%buckets]
	weakest := &bucket[0]
	for way := range bucket {
		if bucket[way].credit < weakest.credit {
			weakest = &bucket[way]
		}
	}
	if weakest.credit > 1 {
		weakest.credit--
		return nil
	}
	*weakest = entry{part: part}
	return weakest
}

func (e *entry) add(fingerprint uint16, needed int) {
	if e.credit < math.MaxUint8 {
		e.credit++
	}
	if int(e.count) < needed && !slices.Contains(e.keys[:e.count], fingerprint) {
		e.keys[e.count] = fingerprint
		e.count++
	}
}

func (p part) hash() uint64 {
	place := uint64(p.field) * 2
	if p.whole {
		place++
	}
	return hash(place, p.text)
}

// hash is FNV-1a from a salted start, with its high bits folded into the low ones.
func hash(salt uint64, text []byte) uint64 {
	const (
		offset = 0xcbf29ce484222325
		prime  = 0x100000001b3
		spread = 0x9e3779b97f4a7c15
	)
	h := offset + salt*spread
	for _, c := range text {
		h = (h ^ uint64(c)) * prime
	}
	h = (h ^ h>>32) * spread
	return h ^ h>>32
}
