package advice

import (
	"time"

	"github.com/nearside/nearside/policy"
)

// maxEvictions bounds one model's work for one read. A large entry may leave it
// over its limit, which the following misses make good.
const maxEvictions = 8

// A model is a miniature cache: one policy at one size, scaled down like the
// sample of keys. It is the [policy.Table] of its own pool.
type model struct {
	sample  *sample
	number  int // its place in sample.models, and its bit in key.held
	counter int // its place in key.counters, or -1 unless the policy is LFU
	policy  policy.Config
	size    int64 // of the cache that it stands for
	used    int64
	filled  bool // it has run out of room at some time
	pool    policy.Pool[keyID]

	persistent, volatile []keyID
}

func (m *model) bit() modelSet { return 1 << m.number }

func (m *model) limit() int64 { return m.size >> m.sample.shift }

func (m *model) members(k *key) *[]keyID {
	if k.expiry != 0 {
		return &m.volatile
	}
	return &m.persistent
}

// admit adds a key if the policy can make room, and returns the work done.
func (m *model) admit(id keyID, deadline, now time.Duration) (work time.Duration) {
	s := m.sample
	k := s.key(id)
	if k.cost > m.size {
		return 0
	}
	for evicted := 0; m.used+k.cost > m.limit() && evicted < maxEvictions; evicted++ {
		m.filled = true
		victim, ok := m.pool.Victim(m.policy, m, now)
		if !ok && m.used == 0 {
			break // it fits the real cache, though not the miniature
		}
		if !ok {
			return work
		}
		work += m.evictionWork()
		m.remove(s.key(victim))
		s.releaseIfUnheld(victim)
	}
	members := m.members(k)
	k.places[m.number], k.deadlines[m.number] = keyID(len(*members)), deadline
	*members = append(*members, id)
	k.held |= m.bit()
	m.used += k.cost
	if m.counter >= 0 {
		k.counters[m.counter] = m.policy.NewStamp(now)
	}
	return work + missWork
}

func (m *model) evictionWork() time.Duration {
	if m.policy.Name == policy.AllKeysRandom || m.policy.Name == policy.VolatileRandom {
		return victimWork
	}
	return victimWork + sampleWork*time.Duration(max(m.policy.Samples, 1))
}

func (m *model) remove(k *key) {
	members := m.members(k)
	place, last := k.places[m.number], (*members)[len(*members)-1]
	(*members)[place] = last
	m.sample.key(last).places[m.number] = place
	*members = (*members)[:len(*members)-1]
	k.held &^= m.bit()
	m.used -= k.cost
}

// Sample implements policy.Table.
func (m *model) Sample(volatile bool) (keyID, policy.Standing, bool) {
	n := len(m.volatile)
	if !volatile {
		n += len(m.persistent)
	}
	if n == 0 {
		return 0, policy.Standing{}, false
	}
	var id keyID
	if i := int(m.sample.rng.Uint64() >> 32 * uint64(n) >> 32); i < len(m.volatile) {
		id = m.volatile[i]
	} else {
		id = m.persistent[i-len(m.volatile)]
	}
	standing, _ := m.Standing(id)
	return id, standing, true
}

// Standing implements policy.Table.
func (m *model) Standing(id keyID) (policy.Standing, bool) {
	k := m.sample.key(id)
	standing := policy.Standing{Stamp: k.stamp, Expiry: k.expiry}
	if m.counter >= 0 {
		standing.Stamp = k.counters[m.counter]
	}
	return standing, k.held&m.bit() != 0
}

// entryCost follows what localcache charges for a key with one reply.
func entryCost(nameSize, replySize int) int64 {
	const (
		header      = 40 + 1 // with the variant
		index       = 10
		finestClass = 192 // up to here, size classes are eight bytes apart
	)
	record := int64(header + nameSize + replySize)
	if record <= finestClass {
		return (record+7)&^7 + index
	}
	return record + record/18 + index // the mean rounding of the coarser classes
}
