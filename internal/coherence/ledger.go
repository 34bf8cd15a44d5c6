package coherence

import (
	"math"
	"time"
)

// Promises 3 and 4 need this: once a reply has been delivered, no hit comes from a
// line that has yet to apply what Redis did before that reply. Each reply that may show
// something of the data is *news*, and takes the next sequence number. Every other line is
// then *behind* until a barrier returns, which is a request sent on it afterwards: any, on a
// single server, and on a Cluster one that shows the node still to own its slots.
//
// A line of the same node may be excused, if it is known to have caught up: it carried the
// reply itself, or has a later stamp of Redis's clock. Across a Cluster's nodes, clocks
// prove nothing.
//
// News is only counted, so that it costs the same beside one line and beside a thousand.

// sequence numbers a proxy's news.
type sequence struct {
	last uint64

	// Of the news that orders all the nodes of a Cluster.
	source      *NodeState // of the latest
	fromSource  uint64     // the latest
	fromAnother uint64     // the latest that came from any other node than that
}

func (s *sequence) next() uint64 {
	s.last++
	return s.last
}

// NodeState is what the lines of one node share.
type NodeState struct {
	sequence  *sequence
	news      uint64        // the node's own latest
	vouched   time.Duration // when the node was last seen to own its slots
	polled    time.Duration // when it was last asked whether SWAPDB has run; 0 if it will not say
	changed   marks         // changes that Redis does not announce
	attempted marks         // writes, for stale-if-error
	silent    silentWrites
}

// NewNodeState returns the ledger of a node. One that is part of a Cluster serves no
// hits until it has been vouched for.
func (s *Store) NewNodeState(inCluster bool) *NodeState {
	l := &NodeState{sequence: &s.sequence}
	// safeguard: new-node
	if !inCluster {
		l.vouched = math.MaxInt64
	}
	return l
}

// ConfirmSlots records that at that moment the Cluster gave the node the slots that its
// lines have cached. Zero takes it back.
func (l *NodeState) ConfirmSlots(at time.Duration) { l.vouched = at }

// Polled records that the node's mirrors hold nothing from before a SWAPDB that had run by
// that moment. Zero says that the node cannot be asked, so that its lines take samples.
func (l *NodeState) Polled(at time.Duration) { l.polled = at }

// Sequence returns the latest sequence number. A request carries it from its sending to its answer.
func (l *NodeState) Sequence() uint64 { return l.sequence.last }

// NextSequence returns a number that no request sent so far carries.
func (l *NodeState) NextSequence() uint64 { return l.sequence.next() }

// OrderNode puts every line of the node behind but the excused, and returns its number. The
// caller must see each of those caught up, or make it Owe, before delivering.
func (l *NodeState) OrderNode(excused []*Partition) uint64 {
	mark := l.sequence.next()
	for _, m := range excused {
		m.lease.due = m.dueOnNode()
		m.lease.excused = mark
	}
	l.news = mark
	return mark
}

// OrderOtherNodes puts every line of every other node behind.
func (l *NodeState) OrderOtherNodes() {
	s := l.sequence
	if s.source != l {
		s.source = l
		s.fromAnother = s.fromSource
	}
	s.fromSource = s.next()
}

// dueFromOtherNodes returns the latest news from another node that orders this one.
func (l *NodeState) dueFromOtherNodes() uint64 {
	if l.sequence.source == l {
		return l.sequence.fromAnother
	}
	return l.sequence.fromSource
}

// Timestamp is a reply to TIME. The zero Stamp is none.
type Timestamp struct {
	Micros int64
	Sent   time.Duration
}

// follows reports whether Redis is known to have run one TIME after another. It asks that of
// both clocks, so that an old stamp proves nothing after Redis's has been set back.
func (s Timestamp) follows(other Timestamp) bool {
	if other.Micros == 0 || s.Sent < other.Sent {
		return false
	}
	// safeguard: later-stamp
	return s.Micros > other.Micros
}

// lease is how far a line has kept up with Redis.
type lease struct {
	renewed time.Duration // when the newest request that was answered well was sent
	paid    uint64        // that request's mark
	owned   uint64        // the mark of the latest that has shown a Cluster's node still to own its slots
	stamp   Timestamp     // the latest
	excused uint64        // the latest news from which it was excused
	due     uint64        // the latest before that from which it was not
}

func (m *Partition) dueOnNode() uint64 {
	if m.lease.excused == m.ledger.news {
		return m.lease.due
	}
	return m.ledger.news
}

// BarrierDue returns the mark that a barrier must carry for a read that arrives now.
func (m *Partition) BarrierDue() uint64 { return max(m.dueOnNode(), m.ledger.dueFromOtherNodes()) }

// Behind reports whether such a barrier has yet to return.
func (m *Partition) Behind() bool { return m.lease.paid < m.dueOnNode() || m.BehindOtherNodes() }

// BehindOtherNodes reports whether a reply from another node is a reason for that.
func (m *Partition) BehindOtherNodes() bool { return m.lease.owned < m.ledger.dueFromOtherNodes() }

// StillOwns records that the batch in hand has shown the node to have lost no slot.
// A key that has moved may have been written where it is now.
func (m *Partition) StillOwns() { m.lease.owned = m.lease.paid }

// passed reports whether a barrier with that mark has returned.
func (m *Partition) passed(mark uint64) bool {
	if m.Server.InCluster {
		return m.lease.owned >= mark
	}
	return m.lease.paid >= mark
}

// FallBehind takes back an excuse.
func (m *Partition) FallBehind(mark uint64) { m.lease.due = max(m.lease.due, mark) }

// CaughtUp reports whether the line has applied all that came before some news. The
// stamp is the one just after the request that made the news, if there is one.
func (m *Partition) CaughtUp(mark uint64, stamp Timestamp) bool {
	return m.lease.paid >= mark || m.lease.stamp.follows(stamp)
}

// Answered records that Redis has answered a request without an error. The lease
// counts from the sending, since the answer may have been a long time on its way.
func (m *Partition) Answered(sent time.Duration, mark uint64) {
	if m.lease.renewed, m.lease.paid = sent, mark; m.outlasts {
		m.part.Keep(sent) // in case this is the last contact
	}
}

// NoteTimestamp records the line's answer to TIME, once all before it has been applied.
func (m *Partition) NoteTimestamp(stamp Timestamp) { m.lease.stamp = stamp }

// Renewed returns the moment from which the lease counts, or 0.
func (m *Partition) Renewed() time.Duration { return m.lease.renewed }

// marks remembers when keys were last named, by hash. A collision errs on the safe side.
type marks struct {
	all  time.Duration
	keys *[4096]time.Duration
}

func (k *marks) set(hash uint64, now time.Duration) {
	if k.keys == nil {
		k.keys = new([4096]time.Duration)
	}
	k.keys[hash%uint64(len(k.keys))] = now
}

func (k *marks) since(hash uint64, moment time.Duration) bool {
	return k.all >= moment || (k.keys != nil && k.keys[hash%uint64(len(k.keys))] >= moment)
}
