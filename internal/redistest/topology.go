package redistest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/hashslot"
)

// StartReplica starts a replica, and waits until it has caught up.
func StartReplica(t T, primary *Server) *Server {
	t.Helper()
	replica := Start(t, fmt.Sprintf("replicaof 127.0.0.1 %d", primary.Port))
	primary.awaitReplica()
	return replica
}

// StartSentinel starts a sentinel that watches a primary under the name "main".
// Its quorum is 1.
func StartSentinel(t T, primary *Server, settings ...string) *Server {
	t.Helper()
	return start(t, "+monitor", []string{"--sentinel"}, append(monitor(primary), settings...))
}

// monitor returns a sentinel's settings for a primary, with times short enough for a test.
func monitor(primary *Server) []string {
	return []string{
		fmt.Sprintf("sentinel monitor main 127.0.0.1 %d 1", primary.Port),
		"sentinel down-after-milliseconds main 1000",
		"sentinel failover-timeout main 1500",
	}
}

// clusterPrimaries is how many a new Cluster has.
const clusterPrimaries = 3

// firstSlot returns where the share of one of so many primaries starts.
func firstSlot(primary, primaries int) int { return primary * hashslot.Count / primaries }

// Cluster is three primaries with a third of the slots each.
type Cluster struct {
	Primaries []*Server
	Replicas  []*Server // in the order of their primaries, if there are any
}

// StartCluster starts a Cluster that goes on serving while some slots have no primary.
func StartCluster(t T, withReplicas bool, settings ...string) *Cluster {
	t.Helper()
	return startCluster(t, withReplicas, func(*Server) {}, settings...)
}

// StartClusterBehind starts a Cluster without replicas. Each node sends its clients to the loopback address
// that front returns for its own.
func StartClusterBehind(t T, front func(addr string) string) *Cluster {
	t.Helper()
	const withReplicas = false
	return startCluster(t, withReplicas, func(node *Server) {
		_, port, _ := strings.Cut(front(node.Addr), ":")
		node.args = append(node.args,
			"--cluster-announce-port", port,
			"--cluster-announce-bus-port", strconv.Itoa(node.Port+busPortOffset))
		node.Restart()
	})
}

// startCluster calls prepare for each node before that node joins.
func startCluster(t T, withReplicas bool, prepare func(*Server), settings ...string) *Cluster {
	t.Helper()
	settings = append([]string{
		"cluster-enabled yes",
		"cluster-node-timeout 1500",
		"cluster-require-full-coverage no",
		"cluster-allow-replica-migration no",
		"cluster-replica-validity-factor 0",
	}, settings...)
	startNode := func() *Server {
		node := Start(t, settings...)
		prepare(node)
		return node
	}
	c := &Cluster{}
	for i := range clusterPrimaries {
		primary := startNode()
		addSlots := []string{"CLUSTER", "ADDSLOTS"}
		for slot := firstSlot(i, clusterPrimaries); slot < firstSlot(i+1, clusterPrimaries); slot++ {
			addSlots = append(addSlots, strconv.Itoa(slot))
		}
		primary.Do(addSlots...)
		primary.Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		c.Primaries = append(c.Primaries, primary)
		if withReplicas {
			c.Replicas = append(c.Replicas, startNode())
		}
	}
	c.join(t)
	return c
}

// join introduces the nodes to each other, and waits until all agree and the replicas have caught up.
func (c *Cluster) join(t T) {
	t.Helper()
	nodes := slices.Concat(c.Primaries, c.Replicas)
	for i, node := range nodes {
		for _, other := range nodes[:i] {
			node.Do("CLUSTER", "MEET", "127.0.0.1", strconv.Itoa(other.Port))
		}
	}
	for i, replica := range c.Replicas {
		Eventually(t, "a replica knows its primary", func() bool {
			return !replica.Do("CLUSTER", "REPLICATE", c.Primaries[i].ID()).IsError()
		})
	}
	for _, node := range nodes {
		Eventually(t, "the Cluster is up", func() bool { return c.isUpFor(node) })
	}
	for i := range c.Replicas {
		c.Primaries[i].awaitReplica()
	}
}

// isUpFor reports whether a node knows an owner for every slot, and all of the replicas.
func (c *Cluster) isUpFor(node *Server) bool {
	info := node.Do("CLUSTER", "INFO")
	if info.Info("cluster_state") != "ok" || info.Info("cluster_slots_ok") != strconv.Itoa(hashslot.Count) {
		return false
	}
	return strings.Count(node.Do("CLUSTER", "NODES").Text(), "slave") == len(c.Replicas)
}

// AddPrimary starts one more primary, and moves a slot to it from its first home.
func (c *Cluster) AddPrimary(t T, slot int) *Server {
	t.Helper()
	added := Start(t, "cluster-enabled yes", "cluster-node-timeout 1500", "cluster-require-full-coverage no")
	for _, node := range c.Primaries {
		added.mustDo("CLUSTER", "MEET", "127.0.0.1", strconv.Itoa(node.Port))
	}
	for _, node := range c.Primaries {
		Eventually(t, "the new primary has joined", func() bool {
			return node.knows(added) && added.knows(node)
		})
	}
	BeginMigration(slot, c.Primaries[c.Home(slot)], added).Finish()
	return added
}

// Home returns the number of the primary that a slot starts on.
func (c *Cluster) Home(slot int) int {
	primary := 0
	for slot >= firstSlot(primary+1, len(c.Primaries)) {
		primary++
	}
	return primary
}

// Tag returns a hash tag whose slot starts on the given primary.
func (c *Cluster) Tag(primary int) string {
	return hashslot.Tag(func(slot int) bool { return c.Home(slot) == primary })
}

// Key returns a key without a hash tag, a prefix and a number, whose slot starts on the
// given primary.
func (c *Cluster) Key(primary int, prefix string) string {
	for i := 0; ; i++ {
		key := prefix + strconv.Itoa(i)
		if c.Home(hashslot.Of([]byte(key))) == primary {
			return key
		}
	}
}

// Migration is a slot on its way between two primaries.
type Migration struct {
	slot     string
	from, to *Server
}

// BeginMigration marks a slot as moving, and moves no key yet.
func BeginMigration(slot int, from, to *Server) Migration {
	m := Migration{strconv.Itoa(slot), from, to}
	to.Do("CLUSTER", "SETSLOT", m.slot, "IMPORTING", from.ID())
	from.Do("CLUSTER", "SETSLOT", m.slot, "MIGRATING", to.ID())
	return m
}

// MoveKey moves one of the slot's keys, and returns false if none was left.
func (m Migration) MoveKey() bool {
	keys := m.from.Do("CLUSTER", "GETKEYSINSLOT", m.slot, "1").Elements()
	if len(keys) == 0 {
		return false
	}
	m.from.mustDo("MIGRATE", "127.0.0.1", strconv.Itoa(m.to.Port), keys[0].Text(), "0", "5000")
	return true
}

// Finish moves the remaining keys, and hands the slot over.
func (m Migration) Finish() {
	for more := true; more; {
		more = m.MoveKey()
	}
	for _, node := range []*Server{m.to, m.from} {
		node.Do("CLUSTER", "SETSLOT", m.slot, "NODE", m.to.ID())
	}
}
