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
	keys    *keyTable // shared with the other models
	number  int       // its index in sample.models, and its bit in key.held
	stamp   int       // its index in key.stamps, or -1 if key.stamp serves
	policy  policy.Config
	size    int64              // in bytes, of the cache that it stands for
	used    int64              // in bytes; limit bounds it
	filled  bool               // it has run out of room at some time
	pool    policy.Pool[keyID] // picks the keys to evict
	history []policy.History   // of the adaptive policy, by hash

	// The members are the keys that it has, without a TTL and with one, in no order.
	persistent, volatile []keyID
}

func (m *model) bit() modelSet { return 1 << m.number }

// limit returns the bytes that the miniature may use.
func (m *model) limit() int64 { return m.size >> m.keys.shift }

// members returns the list in which a key belongs.
func (m *model) members(k *key) *[]keyID {
	if k.expiry != 0 {
		return &m.volatile
	}
	return &m.persistent
}

// admit adds a key if the policy can make room, and returns the work done.
func (m *model) admit(id keyID, deadline, now time.Duration) (work time.Duration) {
	k := m.keys.key(id)
	if k.cost > m.size {
		return 0 // even the real cache has no room for it
	}
	for evicted := 0; m.used+k.cost > m.limit() && evicted < maxEvictions; evicted++ {
		m.filled = true
		if f := m.pool.Forecast; f != nil && f.Due() {
			f.Revise(int64(m.entries()))
			work += revisionWork
		}
		victim, ok := m.pool.Victim(m.policy, m, now)
		if !ok && m.used == 0 {
			break // it fits the real cache, though not the miniature
		}
		if !ok {
			return work // the policy may evict nothing, so the key is refused
		}
		work += m.evictionWork()
		m.remove(m.keys.key(victim), now)
		m.keys.releaseIfUnheld(victim)
	}
	m.link(id, k)
	k.held |= m.bit()
	k.deadlines[m.number] = momentOf(deadline)
	if m.stamp >= 0 {
		k.stamps[m.stamp] = m.policy.NewStamp(now)
	}
	if m.pool.Forecast != nil {
		h := m.historyOf(k)
		*h, k.stamps[m.stamp] = h.Recall(uint32(k.hash), k.stamps[m.stamp])
	}
	return work + missWork
}

// link adds a key to the members, and counts its cost.
func (m *model) link(id keyID, k *key) {
	members := m.members(k)
	k.places[m.number] = keyID(len(*members))
	*members = append(*members, id)
	m.used += k.cost
}

// unlinkAll empties the members, and leaves the keys to the caller.
func (m *model) unlinkAll() {
	m.persistent = m.persistent[:0]
	m.volatile = m.volatile[:0]
	m.used = 0
}

func (m *model) entries() int { return len(m.persistent) + len(m.volatile) }

// historyOf keeps about as many buckets for each entry as the cache's index has.
// When the number of entries has moved far, the history starts afresh.
func (m *model) historyOf(k *key) *policy.History {
	if n := m.entries(); len(m.history) < n*3/2 || len(m.history) > n*3 {
		m.history = make([]policy.History, n*9/4)
	}
	return &m.history[uint32(k.hash)%uint32(len(m.history))]
}

// touch counts a hit in a model that has stamps of its own.
func (m *model) touch(k *key, now time.Duration) {
	stamp := &k.stamps[m.stamp]
	if f := m.pool.Forecast; f != nil {
		f.Seen.Hit(*stamp, now)
	}
	*stamp = m.policy.Touch(*stamp, now, &m.keys.rng)
}

func (m *model) evictionWork() time.Duration {
	if m.policy.Name == policy.AllKeysRandom || m.policy.Name == policy.VolatileRandom {
		return victimWork
	}
	return victimWork + sampleWork*time.Duration(max(m.policy.Samples, 1))
}

// remove takes a key out of this model alone.
func (m *model) remove(k *key, now time.Duration) {
	if f := m.pool.Forecast; f != nil {
		f.Seen.Loss(k.stamps[m.stamp], now)
		h := m.historyOf(k)
		*h = h.Remember(uint32(k.hash), k.stamps[m.stamp])
	}
	members := m.members(k)
	// The last member moves into the gap.
	place := k.places[m.number]
	last := (*members)[len(*members)-1]
	(*members)[place] = last
	m.keys.key(last).places[m.number] = place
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
	i := int(m.keys.rng.Uint64() >> 32 * uint64(n) >> 32) // from 0 to n-1, without a division
	if i < len(m.volatile) {
		id = m.volatile[i]
	} else {
		id = m.persistent[i-len(m.volatile)]
	}
	standing, _ := m.Standing(id)
	return id, standing, true
}

// Standing implements policy.Table.
func (m *model) Standing(id keyID) (policy.Standing, bool) {
	k := m.keys.key(id)
	standing := policy.Standing{Stamp: k.stamp, Expiry: k.expiry}
	if m.stamp >= 0 {
		standing.Stamp = k.stamps[m.stamp]
	}
	return standing, k.held&m.bit() != 0
}

// entryCost follows what localcache charges for a key with one bulk string, which
// it stores without the framing.
func entryCost(nameSize, replySize int) int64 {
	const header, index = 32, 10
	content := max(replySize-len("$0\r\n\r\n"), 0)
	for n := content; n >= 10; n /= 10 {
		content-- // one more digit in the length
	}
	record := int64(header + nameSize + content)
	switch {
	case record <= 96:
		record = max(record+7, 48) &^ 7
	case record <= 192:
		record = (record+3)&^3 + 1 // with its share of the page's unused end
	default:
		record += record / 18 // the mean rounding of the coarser classes
	}
	return record + index
}
