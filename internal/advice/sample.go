package advice

import (
	"math"
	"time"

	"github.com/nearside/nearside/policy"
)

const (
	policyCount = 11
	sizeCount   = 5
	presentSize = 2 // the index of maxmemory itself among the sizes
	modelCount  = policyCount * sizeCount
	stampCount  = 5 * sizeCount // models that run LFU, LRM or the adaptive policy

	maxKeys     = 1 << 13 // at about 500 bytes each, they take most of an Advisor's memory
	keysPerPage = 64
	maxShift    = 32 // a gate cannot be narrower
	sweepLength = 32 // keys checked for expiry at each read

	never = time.Duration(math.MaxInt64)
)

// sample is the key sample. It takes one key in 2^shift, chosen by hash, and keeps it for as
// long as a model has it. Each model has the same share of its size.
type sample struct {
	keyTable

	terms    terms
	models   [modelCount]model
	counting modelSet // the models whose own stamps change with each read
	hand     int      // the id at which the next sweep for expired keys begins
}

func newSample(t terms) *sample {
	s := &sample{terms: t, keyTable: keyTable{ids: make(map[uint64]keyID)}}
	stamps := 0
	for _, name := range policy.Names() {
		for i, size := range t.sizes() {
			number := modelNumber(name, i)
			m := &s.models[number]
			*m = model{keys: &s.keyTable, number: number, stamp: -1, policy: t.policy, size: size}
			m.policy.Name = name
			if name == policy.AllKeysLFU || name == policy.VolatileLFU || name == policy.AllKeysAdaptive {
				s.counting |= m.bit()
			}
			if s.counting&m.bit() != 0 || name.ByModification() {
				m.stamp = stamps
				stamps++
			}
			if name == policy.AllKeysAdaptive {
				m.pool.Forecast = new(policy.Forecast)
			}
		}
	}
	return s
}

// gate lets through the hashes of the sampled keys.
func (s *sample) gate() uint64 { return everything >> s.shift }

// room returns how many keys fit in the smallest model. The sample must have some.
func (s *sample) room() int64 { return s.models[0].limit() / (s.bytes / int64(len(s.ids))) }

// read plays a read in every model, and returns those that missed. The sample must have room for a key.
func (s *sample) read(r *Read) (missed modelSet, work time.Duration) {
	expired := r.Expiry != 0 && r.Expiry <= r.Now
	if expired || s.terms.tooLarge(r) {
		return allModels, readWork // no cache would keep the reply
	}
	id, known := s.ids[r.Hash]
	if known && (s.key(id).expiry == 0) != (r.Expiry == 0) {
		// It has gained or lost its TTL, so it is in the wrong list of each model's members.
		s.drop(id, allModels, r.Now)
		known = false
	}
	if !known {
		id = s.add(r)
	}
	k := s.key(id)
	k.expiry = r.Expiry
	k.stamp = s.terms.policy.NewStamp(r.Now)
	work = readWork
	for i := range (k.held & s.counting).each {
		s.models[i].touch(k, r.Now)
		work += touchWork
	}
	missed = allModels &^ k.held
	if missed == 0 {
		return 0, work
	}
	deadline := s.deadline(r)
	s.due[id] = min(s.due[id], deadline)
	for i := range missed.each {
		m := &s.models[i]
		// The real cache has a key that no model knows, so its fill came before
		// the sample took it in. A model with room would have it too.
		if !known && r.Hit && m.used+k.cost <= m.limit() {
			missed &^= m.bit()
		}
		work += missWork + m.admit(id, deadline, r.Now)
	}
	s.releaseIfUnheld(id)
	return missed, work
}

// deadline returns when an entry that this read fills will reach its TTL or max-age.
func (s *sample) deadline(r *Read) time.Duration {
	deadline := r.Now + longestLife
	if age := s.terms.maxAge; age > 0 && age < longestLife {
		deadline = r.Now + age
	}
	if r.Expiry != 0 {
		deadline = min(deadline, r.Expiry)
	}
	return deadline.Truncate(time.Millisecond)
}

// drop takes a key out of some models, and returns those that had it.
func (s *sample) drop(id keyID, from modelSet, now time.Duration) modelSet {
	k := s.key(id)
	from &= k.held
	for i := range from.each {
		s.models[i].remove(k, now)
	}
	s.releaseIfUnheld(id)
	return from
}

// expire drops a key from the models in which its deadline has passed, and returns those.
func (s *sample) expire(id keyID, now time.Duration) (from modelSet) {
	if s.due[id] > now {
		return 0
	}
	k := s.key(id)
	due := s.due[id]
	s.due[id] = never
	for i := range k.held.each {
		if deadline := k.deadlines[i].from(due); deadline <= now {
			from |= 1 << i
		} else {
			s.due[id] = min(s.due[id], deadline)
		}
	}
	return s.drop(id, from, now)
}

// narrow halves the share of keys, and with it the room in every model. The
// keys that remain stand where they stood, so nothing has to warm up again.
func (s *sample) narrow() {
	s.shift++
	var kept [maxKeys]bool
	for hash, id := range s.ids {
		kept[id] = passes(hash, s.gate())
		if !kept[id] {
			s.release(id)
		}
	}
	// Emptying the models and filling them in one pass, in memory order, is much quicker
	// than removing keys one by one.
	s.emptyModels()
	for id := range keyID(len(s.due)) {
		if !kept[id] {
			continue
		}
		k := s.key(id)
		for i := range k.held.each {
			s.models[i].link(id, k)
		}
	}
}

// flush forgets every key, as the cache has.
func (s *sample) flush() {
	for _, id := range s.ids {
		s.release(id)
	}
	s.emptyModels()
}

func (s *sample) emptyModels() {
	for i := range s.models {
		s.models[i].unlinkAll()
	}
}
