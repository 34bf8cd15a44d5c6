package coherence

import "slices"

// pendingFills is what a partition knows of its fills in flight: enough to let a read join one, and
// to void one whose key changes before it is stored.
//
// A fill that has had no reply yet needs no voiding. An invalidation that comes ahead of its first
// reply is for a change from before Redis ran it.
type pendingFills struct {
	// byRead counts the fills that are to be stored, by the hashes of their reads.
	byRead map[uint64]int
	// byFirstKey counts the same fills by the hashes of their first keys.
	byFirstKey map[uint64]int
	// receiving is the fills that have had some of their replies. The requests of a fill are next to
	// each other on the connection, so there is at most one, but for the fills of one transaction.
	receiving []*Fill
	// awaitingFieldTTLs has the keys, by hash, of the fills that have sent a second request.
	awaitingFieldTTLs map[uint64]*awaitedKey
	// clears counts how often the partition has been cleared. A fill is void if it rises meanwhile.
	clears uint64
	// ever says that one has been added.
	ever bool
}

// awaitedKey is a hash whose cached reply waits for its fields' TTLs.
type awaitedKey struct {
	fills         int // that wait for it; never zero
	invalidations int // of the key. A fill is void if this rises while it waits
}

func newPendingFills() pendingFills {
	return pendingFills{
		byRead:            map[uint64]int{},
		byFirstKey:        map[uint64]int{},
		awaitingFieldTTLs: map[uint64]*awaitedKey{},
	}
}

func (p *pendingFills) any() bool { return len(p.byRead) > 0 }

// has hashes the read only if there is a fill to compare it with.
func (p *pendingFills) has(read *Read) bool { return p.any() && p.byRead[read.hash()] > 0 }

func (p *pendingFills) add(f *Fill) {
	p.ever = true
	p.byRead[f.readHash]++
	p.byFirstKey[f.Read.Keys[0].Hash]++
}

func (p *pendingFills) remove(f *Fill) {
	countDown(p.byRead, f.readHash)
	countDown(p.byFirstKey, f.Read.Keys[0].Hash)
}

func countDown(counts map[uint64]int, hash uint64) {
	counts[hash]--
	if counts[hash] == 0 {
		delete(counts, hash)
	}
}

// stopReceiving takes a fill out of receiving, if it is there. Those of a transaction leave in their order.
func (p *pendingFills) stopReceiving(f *Fill) {
	if i := slices.Index(p.receiving, f); i >= 0 {
		p.receiving = slices.Delete(p.receiving, i, i+1)
	}
}

// invalidate voids the fills that have read a key, or its TTL, from before it changed.
func (p *pendingFills) invalidate(keyHash uint64) {
	for _, f := range p.receiving {
		// safeguard: fill-invalidated
		f.invalidate(keyHash)
	}
	if awaited := p.awaitingFieldTTLs[keyHash]; awaited != nil {
		awaited.invalidations++
	}
}

// invalidateAll voids every fill that has begun.
func (p *pendingFills) invalidateAll() { p.clears++ }

func (p *pendingFills) isAwaitingFieldTTLs(keyHash uint64) bool {
	return p.awaitingFieldTTLs[keyHash] != nil
}

// beginAwaiting starts to count a key's invalidations for one more fill, and returns the count so far.
func (p *pendingFills) beginAwaiting(keyHash uint64) (invalidations int) {
	awaited := p.awaitingFieldTTLs[keyHash]
	if awaited == nil {
		awaited = new(awaitedKey)
		p.awaitingFieldTTLs[keyHash] = awaited
	}
	awaited.fills++
	return awaited.invalidations
}

// endAwaiting undoes one beginAwaiting, and returns the count of invalidations that has been reached.
func (p *pendingFills) endAwaiting(keyHash uint64) (invalidations int) {
	awaited := p.awaitingFieldTTLs[keyHash]
	awaited.fills--
	if awaited.fills == 0 {
		delete(p.awaitingFieldTTLs, keyHash)
	}
	return awaited.invalidations
}
