package integration

import (
	"strconv"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/redistest"
)

// jobAfterMove caches a key, has its slot go to another server, writes it there and then hands
// out a job for it. That takes less than the time between two polls of the Cluster, and the
// server that has lost the slot has announced nothing.
func jobAfterMove(t *testing.T, p *nearside, cluster *redistest.Cluster, from, to *redistest.Server, move func()) {
	t.Helper()
	key, queue := cluster.Key(dataNode, "data:"), cluster.Key(signalNode, "jobs:")
	equal(t, "the first write", from.Do("SET", key, "old").String(), "OK")
	worker := p.dial("BLPOP " + queue + " 0.01") // whose reply orders the reads behind that write
	p.warm(worker, "GET "+key, "old")
	move()
	eventually(t, "the slot has moved", func() bool { return from.Do("EXISTS", key).IsError() })
	eventually(t, "the new owner takes the write", func() bool { return to.Do("SET", key, "new").String() == "OK" })
	cluster.Primaries[signalNode].Do("RPUSH", queue, "job")
	worker.Want("BLPOP "+queue+" 0", "["+queue+" job]")
	worker.Want("GET "+key, "new")
}

func TestAJobDoesNotOutrunItsDataThroughAFailover(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, true)
	p := startProxy(t, upstreamAt(cluster.Primaries[signalNode].Addr), cacheWith(noSelfCheck))
	from, to := cluster.Primaries[dataNode], cluster.Replicas[dataNode]
	// Without this grant, only its role shows that the old primary is none.
	from.Do("ACL", "SETUSER", "default", "-cluster|info")
	jobAfterMove(t, p, cluster, from, to, func() {
		to.Do("ACL", "SETUSER", "default", "-psync", "-sync") // so no invalidation comes by replication
		equal(t, "the failover's reply", to.Do("CLUSTER", "FAILOVER", "TAKEOVER").String(), "OK")
	})
}

func TestAJobDoesNotOutrunItsDataThroughAnAtomicMigration(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false, "repl-diskless-sync-delay 0")
	p := startProxy(t, upstreamAt(cluster.Primaries[signalNode].Addr), cacheWith(noSelfCheck))
	slot := hashslot.Of([]byte(cluster.Key(dataNode, "data:")))
	from, to := cluster.Primaries[dataNode], cluster.Primaries[0]
	for range 4 { // Redis often announces the keys in time by itself
		jobAfterMove(t, p, cluster, from, to, func() {
			var started reply
			eventually(t, "the migration starts, or the server has none", func() bool {
				started = to.Do("CLUSTER", "MIGRATION", "IMPORT", strconv.Itoa(slot), strconv.Itoa(slot))
				return !started.IsError() || strings.Contains(strings.ToLower(started.String()), "subcommand")
			})
			if started.IsError() { // then it goes key by key
				redistest.BeginMigration(slot, from, to).Finish()
			}
		})
		from, to = to, from
	}
}
