package coherence

// pendingFills is what a partition knows of its fills in flight: enough to let a read join one, and
// to void one whose key changes before it is stored.
//
// A fill that has had no reply yet needs no voiding. An invalidation that comes ahead of its first
// reply is for a change from before Redis ran it.
type pendingFills struct {
	// byRead counts the fills that are to be stored, by the hashes of their reads.
	byRead map[uint64]int
	// receiving is the fill that has had some of its replies, or nil. The requests of a fill are
	// next to each other on the connection, so there is at most one.
	receiving *Fill
	// awaitingFieldTTLs has the keys, by hash, of the fills that have sent a second request.
	awaitingFieldTTLs map[uint64]*awaitedKey
	// clears counts how often the partition has been cleared. A fill is void if it rises meanwhile.
	clears uint64
}

// awaitedKey is a hash whose cached reply waits for its fields' TTLs.
type awaitedKey struct {
	fills         int // that wait for it; never zero
	invalidations int // of the key. A fill is void if this rises while it waits
}

func newPendingFills() pendingFills {
	return pendingFills{byRead: map[uint64]int{}, awaitingFieldTTLs: map[uint64]*awaitedKey{}}
}

func (p *pendingFills) any() bool { return len(p.byRead) > 0 }

// has hashes the read only if there is a fill to compare it with.
func (p *pendingFills) has(read *Read) bool { return p.any() && p.byRead[read.hash()] > 0 }

func (p *pendingFills) add(readHash uint64) { p.byRead[readHash]++ }

func (p *pendingFills) remove(readHash uint64) {
	p.byRead[readHash]--
	if p.byRead[readHash] == 0 {
		delete(p.byRead, readHash)
	}
}

// invalidate voids the fills that have read a key, or its TTL, from before it changed.
func (p *pendingFills) invalidate(keyHash uint64) {
	if p.receiving != nil {
		// safeguard: fill-invalidated
		p.receiving.invalidate(keyHash)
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
