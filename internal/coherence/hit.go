package coherence

import "time"

// Turn says what a read has waited for when it takes the hit test. The longer it has waited,
// the fewer conditions are left to test.
type Turn uint8

// The turns.
const (
	// AtOnce is a read that has just arrived, and whose client has nothing in flight.
	AtOnce Turn = iota
	// InTurn is a read that has waited for its client's earlier commands on the shared connection,
	// and for the barrier that was due when it arrived. It is tested right after their replies.
	InTurn
	// AfterBarrier is InTurn for a read that has waited for a barrier which was sent after it arrived.
	AfterBarrier
	// Disconnected is AtOnce while Redis cannot be reached, when only stale-if-error can serve it.
	Disconnected
)

// PollLife is how long hits may rely on one poll, or one round of samples, for the changes that
// send no invalidation. If max-staleness is longer, that counts instead. So this long after a
// SWAPDB, every proxy either has noticed it or serves no hits.
const PollLife = 1500 * time.Millisecond

// hitTest has every condition under which a partition may answer a planned read, but for
// having its entries. It changes nothing.
type hitTest struct {
	partition *Partition
	read      *Read
	now       time.Duration
}

// passes reports whether the read may be answered in the given turn.
func (t hitTest) passes(turn Turn) bool {
	p := t.partition
	switch {
	case turn == Disconnected:
		return t.mayServeStale()
	case !t.isTrustworthy():
		return false
	// safeguard: withheld
	case turn == AtOnce && p.Withholds(t.read.Keys):
		return false // promise 4: another connection may not have caught up with what this entry shows
	case t.read.timed:
		return true // its entries live for max-staleness at most, and the proxy's writes drop them
	// safeguard: behind
	case turn == AtOnce && p.Behind():
		return false // promises 3 and 4: a client has had a reply that may be newer than this partition
	case !t.barrierHasReturned():
		return false // promises 3 and 4: Redis answered the read's barrier with errors, which prove nothing
	// safeguard: sample-life
	case !t.isSampled():
		return false // promises 4 and 7, where only samples show a SWAPDB or a revoked grant
	case turn == AfterBarrier:
		return true // every change from before the read arrived has been applied
	// safeguard: strict
	case t.read.Strict:
		return false // promise 5: a strict read needs a barrier of its own
	}
	// safeguard: lease-ends
	return p.Leased(t.now, t.read.maxStaleness)
}

// isTrustworthy checks the conditions that waiting for a barrier cannot mend.
func (t hitTest) isTrustworthy() bool {
	p := t.partition
	switch {
	case p.disconnected:
		return false
	case !p.Grants.areCurrent(t.now):
		return false // promise 7: the user may have lost its access
	// safeguard: silent-in-flight
	case p.node.unannouncedWrites.mayChange(t.read.Keys):
		return false // promise 4: another reply may have shown a write that sends no invalidation
	case t.read.timed:
		return true // its deadline alone bounds how stale it is
	// safeguard: poll-life
	case p.node.polled != 0 && t.now-p.node.polled >= t.pollLife():
		return false // promise 4: another proxy may have answered a SWAPDB
	// safeguard: owns-slots
	case !isRecent(p.node.slotsConfirmed, t.now, t.read.maxStaleness):
		return false // promise 5: a Cluster sends no invalidation for a slot that has moved
	}
	return p.Tracking
}

// barrierHasReturned reports whether the barrier that the read has waited for, if any, was
// answered without an error. On a Cluster it must also have confirmed the node's slots.
func (t hitTest) barrierHasReturned() bool {
	p := t.partition
	if p.Server.InCluster {
		return p.slotsConfirmedSeq >= t.read.Barrier
	}
	return p.answeredSeq >= t.read.Barrier
}

// isSampled reports whether the partition's samples are recent enough, if it needs any.
func (t hitTest) isSampled() bool {
	return !t.partition.NeedsSamples() || isRecent(t.partition.samples.checked, t.now, t.pollLife())
}

func (t hitTest) pollLife() time.Duration { return max(PollLife, t.read.maxStaleness) }

// mayServeStale is the test for stale-if-error, which suspends promises 4 and 5 and no other.
func (t hitTest) mayServeStale() bool {
	p := t.partition
	lastContact := min(p.renewed, p.node.slotsConfirmed)
	switch {
	// safeguard: stale-strict
	case t.read.Strict:
		return false
	// safeguard: stale-behind
	case p.behindOwnNode():
		return false // promise 3: the reply that it is behind may have been that of a write
	// safeguard: stale-grants
	case p.Grants.Failed:
		return false // promise 7
	// safeguard: stale-life
	case !isRecent(lastContact, t.now, t.read.staleIfError):
		return false
	}
	for _, key := range t.read.Keys {
		// safeguard: stale-attempted
		if p.node.attemptedWrites.since(key.Hash, lastContact) {
			return false // promise 3: the write may have reached Redis
		}
	}
	return true
}

// isRecent reports whether a moment lies less than life before now. Zero, which is never, does not.
func isRecent(moment, now, life time.Duration) bool { return moment != 0 && now-moment < life }
