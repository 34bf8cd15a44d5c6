package upstream

import (
	"time"

	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

// coherence/ledger.go says what a barrier is. A read waits for one that is already in flight if
// it can, and hot lines send one as soon as they fall behind, so that most reads find it back.
//
// On a Cluster a barrier asks whether the node still owns its slots. A primary that has
// been replaced, or has handed a slot over in one step, announces nothing in time.

const (
	// maxCatchUps bounds the barriers that no read waits for, from one read of the line to the next.
	maxCatchUps = 32
	// maxCatchingUp is how many barriers in flight keep a line from sending another of those.
	maxCatchingUp = 2
)

var clusterInfoRequest = resp.Command("CLUSTER", "INFO")

// ownership is what a line of a Cluster knows of its node's slots.
type ownership struct {
	asking     int           // barriers that have asked, and are in flight
	besideMiss time.Duration // when the latest went with a miss
	epoch      string        // in the latest CLUSTER INFO; empty unless barriers ask that
}

// Barrier has a call done once a barrier that carries the mark, or a later one, has been applied.
// That is before any request that is sent afterwards.
func (l *SharedConn) Barrier(c Call, mark uint64) {
	if b := l.barrierInFlight(mark); b != nil && l.Open() {
		b.barriers = append(b.barriers, c)
		return
	}
	l.askOwnership()
	l.Send(c, Load{}, nil, nil)
}

// barrierInFlight returns the first that carries the mark or a later one, or nil.
func (l *SharedConn) barrierInFlight(mark uint64) (first *batch) {
	batches := l.writer.batches.All()
	for i := len(batches) - 1; i >= 0 && batches[i].mark >= mark; i-- {
		if batches[i].asksOwnership || !l.Cache.Server.InCluster {
			first = &batches[i]
		}
	}
	return first
}

// askOwnership makes the next batch a barrier of a Cluster's.
func (l *SharedConn) askOwnership() {
	if !l.Cache.Server.InCluster || l.writer.next.asksOwnership {
		return
	}
	requests, count := resp.Command("HELLO", protocolOf(l.link.login)), 1
	if l.node.server.noHello {
		requests = pingRequest
	}
	if l.ownership.epoch != "" {
		requests = append(requests, clusterInfoRequest...)
		count++
	}
	l.writer.next.asksOwnership = true
	l.ownership.asking++
	l.SendOwn(requests, count, func(replies []resp.Reply, err error) {
		l.ownership.asking--
		if err == nil {
			l.judgeOwnership(replies)
		}
	})
}

func (l *SharedConn) judgeOwnership(replies []resp.Reply) {
	// safeguard: demoted
	lost := dialect.HelloField(replies[0], "role") == "replica"
	if len(replies) > 1 {
		epoch := epochIn(replies[1])
		migrating := dialect.InfoField(replies[1], "cluster_slot_migration_active_tasks") != "0"
		// safeguard: new-epoch
		lost = lost || migrating || epoch != l.ownership.epoch
		if epoch != "" || lasting(replies[1]) {
			l.ownership.epoch = epoch
		}
	}
	if lost {
		l.Cache.Clear(status.CauseTopology)
	}
	l.Cache.StillOwns()
}

func epochIn(clusterInfo resp.Reply) string {
	return dialect.InfoField(clusterInfo, "cluster_current_epoch")
}

// Refusing reports whether Redis is answering the line's PINGs with errors, so that a
// barrier would prove nothing.
func (l *SharedConn) Refusing() bool { return l.reader.refusing }

// CatchUp sends a barrier on each hot line that is behind another node.
func (n *Node) CatchUp(now time.Duration) {
	for _, l := range n.order.hotLines(now) {
		l.catchUpIfHot(now)
	}
}

func (l *SharedConn) catchUpIfHot(now time.Duration) {
	if l.needsCatchUp() && now-l.heat.read <= hotFor && l.heat.catchUps < maxCatchUps {
		l.heat.catchUps++
		l.askOwnership()
	}
}

// CatchUpBeside lets a barrier go with a miss, so that the client's next read need not wait for one.
func (l *SharedConn) CatchUpBeside(now time.Duration) {
	const spacing = 2 * time.Millisecond
	if l.needsCatchUp() && now-l.ownership.besideMiss > spacing {
		l.ownership.besideMiss = now
		l.askOwnership()
	}
}

// needsCatchUp reports whether the line is behind another node, with no barrier on its way.
func (l *SharedConn) needsCatchUp() bool {
	switch {
	case !l.Cache.BehindOtherNodes() || !l.needsOrder() || !l.Open():
		return false
	case l.Refusing() || l.ownership.asking >= maxCatchingUp:
		return false
	}
	return !l.writer.next.asksOwnership && l.barrierInFlight(l.Cache.BarrierDue()) == nil
}
