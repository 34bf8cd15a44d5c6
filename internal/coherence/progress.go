package coherence

import "time"

// progress is how far a shared connection has kept up with Redis: in time, which is its lease, and
// in sequence numbers, which order.go explains.
type progress struct {
	node *NodeState

	// Of the newest request that Redis has answered without an error:
	renewed     time.Duration // when it was sent, which is where the lease starts
	answeredSeq uint64        // the sequence number that it carried

	// slotsConfirmedSeq is the number of the newest barrier that has shown a Cluster's node still to
	// own its slots. It is never above answeredSeq.
	slotsConfirmedSeq uint64
	// timestamp is the connection's latest. All that Redis sent before it has been applied.
	timestamp Timestamp

	// exemptSeq is the latest reply of the node from which the partition is exempt. For as long as
	// that is the node's latest reply too, the partition need only catch up with dueWhileExempt.
	exemptSeq      uint64
	dueWhileExempt uint64
}

// dueOnOwnNode returns the number of the latest reply from the node that puts the partition behind.
func (p *progress) dueOnOwnNode() uint64 {
	if p.exemptSeq == p.node.latestSeq {
		return p.dueWhileExempt
	}
	return p.node.latestSeq
}

func (p *progress) dueFromOtherNodes() uint64 { return p.node.sequence.dueFromOtherNodes(p.node) }

// BarrierDue returns the least sequence number that a barrier must carry, for a read that arrives
// at this moment.
func (p *progress) BarrierDue() uint64 { return max(p.dueOnOwnNode(), p.dueFromOtherNodes()) }

// Behind reports whether such a barrier has yet to return.
func (p *progress) Behind() bool { return p.behindOwnNode() || p.BehindOtherNodes() }

func (p *progress) behindOwnNode() bool { return p.answeredSeq < p.dueOnOwnNode() }

// BehindOtherNodes reports whether the partition is behind a reply from another node of the Cluster.
func (p *progress) BehindOtherNodes() bool { return p.slotsConfirmedSeq < p.dueFromOtherNodes() }

// NoteSlotsConfirmed records that the batch which was last Answered has confirmed the node's slots. A barrier
// on a Cluster needs that, because a key that has moved may have been written on its new node.
func (p *progress) NoteSlotsConfirmed() { p.slotsConfirmedSeq = p.answeredSeq }

// exemptFrom keeps a new reply from putting the partition behind. If it is behind an earlier one,
// it stays so. It must be called before the node's latestSeq rises to seq.
func (p *progress) exemptFrom(seq uint64) {
	p.dueWhileExempt = p.dueOnOwnNode()
	p.exemptSeq = seq
}

// FallBehind withdraws the exemption from the reply with this number.
func (p *progress) FallBehind(seq uint64) { p.dueWhileExempt = max(p.dueWhileExempt, seq) }

// CaughtUp reports whether the partition has applied all that Redis did before the reply with this
// number. afterReply is the server timestamp that followed that reply on its connection, if any.
func (p *progress) CaughtUp(seq uint64, afterReply Timestamp) bool {
	return p.answeredSeq >= seq || p.timestamp.isAfter(afterReply)
}

// NoteTimestamp records the connection's reply to TIME. All that came before it must have been applied.
func (p *progress) NoteTimestamp(timestamp Timestamp) { p.timestamp = timestamp }

// Renewed returns the moment from which the lease counts. It is zero before the first answer.
func (p *progress) Renewed() time.Duration { return p.renewed }
