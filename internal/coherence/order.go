package coherence

import "time"

// Promises 3 and 4 need this: once a reply has been delivered, no hit comes from a partition that
// has yet to apply what Redis did before that reply. Within one connection, wire order sees to
// it. Between connections it takes more:
//
//	elsewhere     SET data 2, and DEL lock
//	connection A  Redis sends the invalidation of data, which is slow on its way
//	connection B  Redis answers OK to SET lock NX, and the client is told
//	partition A   the client's GET data would hit, and get 1
//
// So each reply that may show something of the data takes the next *sequence number*, and every
// request carries the number that was the latest when it was sent. A partition is *behind* from
// such a reply until its own connection has answered a request that carries that number or a
// later one. Such a request is a *barrier*: Redis ran it after the reply, so its answer follows
// every invalidation from before the reply. On a single server any request will do. On a Cluster
// it must also confirm that the node still owns its slots.
//
// To say that a reply *orders* reads, or a partition, is short for this: the partition has to catch
// up with the reply before its next hit.
//
// A partition of the same node can be *exempt* from a reply, if it is known to have caught up
// with it: its connection carried that reply itself, or has since had a later server timestamp.
// Between a Cluster's nodes, timestamps prove nothing.
//
// A reply only raises a counter, with which each partition compares its own when it is read. So
// a reply costs the same beside one partition as beside a thousand. NodeState gives out the
// numbers, and progress is a partition's side of the comparison.

// sequence numbers the replies of one proxy that order later reads. The first number is 1.
type sequence struct {
	last uint64

	// A reply that orders all of a Cluster puts every node behind but its own. So each node needs
	// the latest such reply from any other, and these two are enough to give that to all.
	latestNode    *NodeState // where the latest came from
	fromLatest    uint64     // its number
	fromAnyOthers uint64     // the number of the latest that came from any other node than that
}

func (s *sequence) next() uint64 {
	s.last++
	return s.last
}

// orderOtherNodes numbers a reply from the source that orders the reads of all other nodes.
func (s *sequence) orderOtherNodes(source *NodeState) {
	if s.latestNode != source {
		s.latestNode = source
		s.fromAnyOthers = s.fromLatest
	}
	s.fromLatest = s.next()
}

// dueFromOtherNodes returns the number of the latest reply from another node that orders this one.
func (s *sequence) dueFromOtherNodes(node *NodeState) uint64 {
	if s.latestNode == node {
		return s.fromAnyOthers
	}
	return s.fromLatest
}

// Timestamp is a server timestamp: a reading of Redis's clock, as TIME gives it. The zero
// Timestamp stands for none.
type Timestamp struct {
	Micros int64         // on Redis's clock
	Sent   time.Duration // when it was asked for, on the proxy's clock
}

// isAfter reports whether Redis is known to have read its clock for t after it did for other.
// Both clocks must say so, so that an old timestamp proves nothing after Redis's clock has been
// set back.
func (t Timestamp) isAfter(other Timestamp) bool {
	if other.Micros == 0 || t.Sent < other.Sent {
		return false
	}
	// safeguard: later-timestamp
	return t.Micros > other.Micros
}
