package readahead

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	hotWays = 4 // keys in each bucket
	// heatHalfLife is how fast a key's hits fade.
	heatHalfLife = time.Minute
	// coolHeat is the heat below which a key makes way for a new one. One hit takes a half-life to fade to it.
	coolHeat = 0.5
	// hotLife is for how long after its last hit a key is worth fetching again.
	hotLife = 15 * time.Minute
	// MaxHotForms bounds the reads that are kept of one key.
	MaxHotForms = 8
)

// HotKey is a key that has been hitting, and how it is read. It has no value.
type HotKey struct {
	Key
	Forms [][]byte
	Size  int // of its entry, in bytes

	heat      float64 // its sightings, as they had faded by the latest
	sightings uint
	seen      time.Duration // when the latest was
}

func (k *HotKey) heatAt(now time.Duration) float64 {
	return k.heat * math.Exp2(-float64(now-k.seen)/float64(heatHalfLife))
}

// Hottest keeps the names of the keys that hit most often, so that they can be fetched again once the
// cache has been lost. It is shown a sample of the hits, and a key's heat is how often it was in that lately.
type Hottest struct {
	buckets map[uint64][]*HotKey
	count   uint64 // of buckets, when all are in use
}

// NewHottest returns a table for a cache of so many bytes, where zero is no limit.
func NewHottest(maxMemory int64) *Hottest {
	return &Hottest{buckets: map[uint64][]*HotKey{}, count: uint64(capacityFor(maxMemory) / hotWays)}
}

// Describe returns the forms in which a key is cached, and the size of its entry. The table keeps the forms.
type Describe func(Key) (forms [][]byte, size int)

// Note takes a sighting of a key among the hits. describe is called at its 1st, its 2nd, its 4th and so on.
func (h *Hottest) Note(key Key, describe Describe, now time.Duration) {
	k := h.findOrAdd(key, now)
	if k == nil {
		return
	}
	k.heat = k.heatAt(now) + 1
	k.seen = now
	k.sightings++
	if k.sightings&(k.sightings-1) != 0 && k.Forms != nil {
		return
	}
	forms, size := describe(key)
	forms = slices.DeleteFunc(forms, func(form []byte) bool { return len(form) > maxForm })
	if len(forms) > 0 {
		k.Forms = forms[:min(len(forms), MaxHotForms)]
		k.Size = size
	}
}

// Inherit adds a key that another process has found hot, with so many hotter ones.
func (h *Hottest) Inherit(key HotKey, rank int, now time.Duration) {
	h.Note(key.Key, func(Key) ([][]byte, int) { return key.Forms, key.Size }, now)
	if k := h.find(key.Key); k != nil {
		k.heat += 1 / float64(rank+1)
	}
}

func (h *Hottest) find(key Key) *HotKey {
	for _, k := range h.buckets[key.id()%h.count] {
		if k.id() == key.id() {
			return k
		}
	}
	return nil
}

// findOrAdd returns a key's place, or nil if all that it could take are those of warmer keys.
func (h *Hottest) findOrAdd(key Key, now time.Duration) *HotKey {
	if k := h.find(key); k != nil || len(key.Name) > maxName {
		return k
	}
	index := key.id() % h.count
	bucket := h.buckets[index]
	way := len(bucket)
	if way < hotWays {
		bucket = append(bucket, nil)
		h.buckets[index] = bucket
	} else {
		way = slices.IndexFunc(bucket, func(k *HotKey) bool { return k.heatAt(now) < coolHeat })
	}
	if way < 0 {
		return nil
	}
	key.Name = bytes.Clone(key.Name)
	bucket[way] = &HotKey{Key: key, seen: now}
	return bucket[way]
}

// Forget drops a key.
func (h *Hottest) Forget(key Key) {
	index := key.id() % h.count
	h.buckets[index] = slices.DeleteFunc(h.buckets[index], func(k *HotKey) bool { return k.id() == key.id() })
}

// In returns the keys that have lately hit in the spaces that are wanted, hottest first.
func (h *Hottest) In(wanted func(Space) bool, now time.Duration) []HotKey {
	var keys []HotKey
	for _, bucket := range h.buckets {
		for _, k := range bucket {
			if k.Forms != nil && now-k.seen < hotLife && wanted(k.Space) {
				keys = append(keys, HotKey{Key: k.Key, Forms: k.Forms, Size: k.Size, heat: k.heatAt(now)})
			}
		}
	}
	slices.SortFunc(keys, func(a, b HotKey) int {
		return cmp.Or(cmp.Compare(b.heat, a.heat), cmp.Compare(a.id(), b.id()))
	})
	return keys
}
