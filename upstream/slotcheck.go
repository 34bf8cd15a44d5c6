package upstream

import (
	"time"

	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/redisconn"
)

// A barrier is a request whose reply shows that a shared connection has applied all that Redis did before
// it (package coherence has the rules). A read waits for one that is already in flight if it can, and a
// hot connection sends one as soon as it falls behind, so that it has usually caught up again by the
// time of the next read.
//
// On a Cluster a barrier also checks that the node still owns its slots. A primary that has been
// replaced, or has handed a slot over in one step, sends no invalidation that would stop its hits in time.

const (
	// maxEagerChecks bounds the checks that no read waits for, from one read of the connection to the next.
	maxEagerChecks = 32
	// maxChecksInFlight is the number of checks in flight at which a connection stops sending those
	// that no read waits for.
	maxChecksInFlight = 2
	// besideMissInterval is the least time between two checks that go with a miss.
	besideMissInterval = 2 * time.Millisecond
)

// slotChecks is what a shared connection to a Cluster knows of its node's slots.
type slotChecks struct {
	epoch string // in the latest CLUSTER INFO; empty unless the checks ask for that

	inFlight       int
	eager          int           // checks that no read has waited for, since the connection was last read
	lastBesideMiss time.Duration // when one last went with a miss
}

// requests returns those of a check. roleRequest is HELLO, or PING where there is none.
func (s *slotChecks) requests(roleRequest []byte) redisconn.Batch {
	batch := redisconn.Encoded(roleRequest)
	if s.epoch != "" {
		batch.Add("CLUSTER", "INFO")
	}
	return batch
}

// startEpochs has later checks ask for the epoch, if a capability probe could read one.
func (s *slotChecks) startEpochs(clusterInfo resp.Reply) {
	if s.epoch == "" {
		s.epoch = epochIn(dialect.InfoOf(clusterInfo))
	}
}

// takeReplies takes in a check's replies, and reports whether the node may have lost a slot.
func (s *slotChecks) takeReplies(replies []resp.Reply) (mayHaveLost bool) {
	// safeguard: demoted
	demoted := dialect.HelloField(replies[0], "role") == "replica"
	if len(replies) == 1 {
		return demoted
	}
	info := dialect.InfoOf(replies[1])
	epoch := epochIn(info)
	migrating := info.Text("cluster_slot_migration_active_tasks") != "0"
	// safeguard: new-epoch
	moved := migrating || epoch != s.epoch
	if epoch != "" || redisconn.IsLasting(replies[1]) {
		s.epoch = epoch
	}
	return demoted || moved
}

func epochIn(clusterInfo dialect.Info) string { return clusterInfo.Text("cluster_current_epoch") }
