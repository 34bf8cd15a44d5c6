package tracking

import (
	"math"

	"github.com/nearside/nearside/localcache"
)

// While the table cannot be measured, a key is tracked at its first read until either of these is reached.
const (
	maxKeysWithoutInfo = 2048
	// maxUnprovenBytes bounds the keys that are not known to exist. An absent key may never be written,
	// so each process may leave so much in the table for good.
	maxUnprovenBytes = 32 << 10
)

// knowledge is what a budget knows of the table. Measured and NoteUnmeasurable set it, from any state.
type knowledge uint8

const (
	unasked      knowledge = iota // INFO has yet to answer, and nothing is admitted
	measured                      // INFO has given the table's figures
	unmeasurable                  // no user may run INFO, or it does not describe the table
)

// Admission is what becomes of a read whose keys are not tracked yet. The values run from the most
// generous to the least, so that the greatest among a read's keys counts.
type Admission uint8

// The admissions.
const (
	Track           Admission = iota // it is tracked, and cached
	ForwardAndCount                  // it goes untracked, and the caller tells Found which of its keys exist
	Forward                          // it goes untracked
)

// Budget decides which keys one proxy adds to one server's table.
//
// Up to half of the budget, every key is admitted. Past that a key must have been found
// present, since an absent one may never be written and so never leave. The fuller the
// table, the more often it must have been, which keeps the last room for the hottest keys.
//
// The zero Budget is ready. It is not safe for concurrent use. Each share that its methods take is
// tracking-share: the part of Redis's memory that the table may fill.
type Budget struct {
	knowledge knowledge
	table     Table // as of the latest INFO

	unmeasuredBytes float64 // admitted since the table's figures were taken
	beingMeasured   float64 // the part of those that the INFO in flight will cover

	// The keys that this proxy has had tracked, and has not seen invalidated. A key that is
	// tracked twice counts twice, which errs on the safe side.
	ownKeys      int64
	ownNameBytes int64
	// unprovenBytes is the cost of the keys that were admitted without INFO, and are not known to exist.
	unprovenBytes float64
	// recentNameSize is the mean length of the names that have lately missed. It stands for
	// the names of other proxies and earlier processes.
	recentNameSize float64

	sightings sightings
}

// NoteInfoSent notes that INFO is on its way.
func (b *Budget) NoteInfoSent() { b.beingMeasured = b.unmeasuredBytes }

// Measured takes in the answer to that INFO.
func (b *Budget) Measured(t Table) {
	b.knowledge = measured
	b.table = t
	b.unmeasuredBytes -= b.beingMeasured
	b.beingMeasured = 0
}

// NoteUnmeasurable notes that the table cannot be measured.
func (b *Budget) NoteUnmeasurable() { b.knowledge = unmeasurable }

// Usage returns the table's size as of the latest INFO, and whether that is known.
func (b *Budget) Usage(share float64) (Usage, bool) {
	if b.knowledge != measured {
		return Usage{}, false
	}
	return b.table.Usage(share, b.nameSize()), true
}

// nameSize estimates the mean length of the names in the table.
func (b *Budget) nameSize() float64 {
	others := b.recentNameSize
	if others == 0 {
		others = UsualNameSize
	}
	if b.ownKeys == 0 {
		return others
	}
	own := float64(b.ownNameBytes) / float64(b.ownKeys)
	ownShare := min(float64(b.ownKeys)/float64(max(b.table.Keys, 1)), 1)
	return ownShare*own + (1-ownShare)*others
}

// WantsInfo reports whether reads will soon be refused for want of newer figures.
func (b *Budget) WantsInfo(share float64) bool {
	u, known := b.Usage(share)
	return known && b.unmeasuredBytes > 0 && b.unmeasuredBytes > u.allowance()/4
}

// Admit decides on the keys that a read would add to the table, and counts them if they are to be
// tracked. It takes all or none, since the read can hit only if all of them are cached.
func (b *Budget) Admit(keys []localcache.Key, share float64) Admission {
	admission := Track
	price := 0.0
	for _, key := range keys {
		b.noteName(key.Name)
		price += cost(float64(len(key.Name)))
		admission = max(admission, b.judge(key, price, share))
	}
	if admission != Track {
		return admission
	}
	u, known := b.Usage(share)
	if known && len(keys) > 0 && b.unmeasuredBytes+price > u.allowance() {
		return Forward // until the next INFO shows what the other proxies have added
	}
	b.unmeasuredBytes += price
	if b.knowledge == unmeasurable {
		b.unprovenBytes += price
	}
	for _, key := range keys {
		b.Tracked(key.Name)
	}
	return Track
}

// noteName moves recentNameSize towards the length of a name that has missed.
func (b *Budget) noteName(name []byte) {
	const window = 256 // the mean is over about this many names
	if b.recentNameSize == 0 {
		b.recentNameSize = float64(len(name))
	}
	b.recentNameSize += (float64(len(name)) - b.recentNameSize) / window
}

// judge returns the admission for one key of a read. price is the cost of the read's keys up to and
// including this one, in bytes.
func (b *Budget) judge(key localcache.Key, price, share float64) Admission {
	fullness := tightFrom
	switch b.knowledge {
	case unasked:
		return Forward
	case unmeasurable:
		if b.ownKeys < maxKeysWithoutInfo && b.unprovenBytes+price <= maxUnprovenBytes {
			return Track
		}
	case measured:
		// The mean may hide long names like this one. So a first read is admitted only if
		// there would be room even if every name in the table were as long.
		mean := b.nameSize()
		if !b.table.Usage(share, max(mean, float64(len(key.Name)))).Tight() {
			return Track
		}
		fullness = max(fullness, b.table.Usage(share, mean).Fullness)
	}
	switch {
	case fullness >= 1:
		return Forward
	case b.sightings.count(key.Hash) < readsNeeded(fullness):
		return ForwardAndCount
	}
	return Track
}

// readsNeeded returns how often a key must have been found present before it is tracked. That is once
// at half of the budget, 4 times at three quarters, and 25 times at nine tenths.
func readsNeeded(fullness float64) uint16 {
	scarcity := (1 - tightFrom) / (1 - fullness)
	return uint16(min(scarcity*scarcity, math.MaxUint16))
}

// Found notes that an untracked read has found a key present.
func (b *Budget) Found(key localcache.Key) { b.sightings.add(key.Hash) }

// Proven notes that keys which were admitted have turned out to exist.
func (b *Budget) Proven(keys []localcache.Key) {
	for _, key := range keys {
		b.unprovenBytes = max(b.unprovenBytes-cost(float64(len(key.Name))), 0)
	}
}

// Tracked notes a key that joins the table. One that only takes back its own place, which
// a write has just freed, needs no Admit.
func (b *Budget) Tracked(name []byte) {
	b.ownKeys++
	b.ownNameBytes += int64(len(name))
}

// Invalidated notes a key that has left the table.
func (b *Budget) Invalidated(name []byte) {
	b.ownKeys = max(b.ownKeys-1, 0)
	b.ownNameBytes = max(b.ownNameBytes-int64(len(name)), 0)
}

// Emptied notes that the table has lost all its keys, by a flush or with its server.
func (b *Budget) Emptied() {
	b.ownKeys = 0
	b.ownNameBytes = 0
	b.unprovenBytes = 0
}
