package redistest

import (
	"fmt"
	"os"
	"path/filepath"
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

func (s *Server) awaitReplica() {
	s.t.Helper()
	c := Dial(s.t, s.Addr)
	defer c.Close()
	Eventually(s.t, "a replica follows "+s.Addr, func() bool {
		if !strings.Contains(c.Do("INFO", "replication").Text(), "state=online") {
			return false // FLUSHALL would kill the process that is sending it the data
		}
		c.Run("FLUSHALL") // something for the replica to acknowledge
		return c.Do("WAIT", "1", "20").Int() == 1
	})
}

// StartSentinel starts a sentinel that watches a primary under the name "main".
// Its quorum is 1.
func StartSentinel(t T, primary *Server, settings ...string) *Server {
	t.Helper()
	return start(t, "+monitor", []string{"--sentinel"}, append(monitor(primary), settings...))
}

func monitor(primary *Server) []string {
	return []string{
		fmt.Sprintf("sentinel monitor main 127.0.0.1 %d 1", primary.Port),
		"sentinel down-after-milliseconds main 1000",
		"sentinel failover-timeout main 1500",
	}
}

// Recreate replaces a sentinel with one on the same port that remembers nothing, as
// happens to a pod without a volume.
func (s *Server) Recreate(primary *Server, settings ...string) {
	s.t.Helper()
	s.Kill()
	file := s.args[0]
	place := []string{"bind 127.0.0.1", "port " + strconv.Itoa(s.Port), "dir " + strconv.Quote(filepath.Dir(file))}
	lines := slices.Concat(place, monitor(primary), settings)
	err := os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o600)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	s.Restart()
}

// RefuseDemotion keeps sentinels from making this server a replica, which they would
// do to a second primary after some seconds.
func (s *Server) RefuseDemotion() {
	s.t.Helper()
	s.mustDo("ACL", "SETUSER", "default", "-slaveof", "-replicaof")
}

func (s *Server) mustDo(args ...string) {
	s.t.Helper()
	reply := s.Do(args...)
	if reply.IsError() {
		s.t.Fatalf("%q: %v", args, reply)
	}
}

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

// StartClusterBehind starts a Cluster without replicas. Each node sends its clients to
// the loopback address that front returns for its own.
func StartClusterBehind(t T, front func(addr string) string) *Cluster {
	t.Helper()
	return startCluster(t, false, func(node *Server) {
		_, port, _ := strings.Cut(front(node.Addr), ":")
		node.args = append(node.args, "--cluster-announce-port", port, "--cluster-announce-bus-port", strconv.Itoa(node.Port+10000))
		node.Restart()
	})
}

func startCluster(t T, withReplicas bool, prepare func(*Server), settings ...string) *Cluster {
	t.Helper()
	const primaries = 3
	c := &Cluster{}
	newNode := func() *Server {
		node := Start(t, append([]string{"cluster-enabled yes", "cluster-node-timeout 1500", "cluster-require-full-coverage no",
			"cluster-allow-replica-migration no", "cluster-replica-validity-factor 0"}, settings...)...)
		prepare(node)
		return node
	}
	for i := range primaries {
		node, args := newNode(), []string{"CLUSTER", "ADDSLOTS"}
		for slot := i * hashslot.Count / primaries; slot < (i+1)*hashslot.Count/primaries; slot++ {
			args = append(args, strconv.Itoa(slot))
		}
		node.Do(args...)
		node.Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		if c.Primaries = append(c.Primaries, node); withReplicas {
			c.Replicas = append(c.Replicas, newNode())
		}
	}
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
		Eventually(t, "the Cluster is up", func() bool {
			info := node.Do("CLUSTER", "INFO")
			return info.Info("cluster_state") == "ok" && info.Info("cluster_slots_ok") == strconv.Itoa(hashslot.Count) &&
				strings.Count(node.Do("CLUSTER", "NODES").Text(), "slave") == len(c.Replicas)
		})
	}
	for i := range c.Replicas {
		c.Primaries[i].awaitReplica()
	}
	return c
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

func (s *Server) knows(other *Server) bool {
	return strings.Contains(s.Do("CLUSTER", "NODES").Text(), other.ID())
}

// ID returns a Cluster node's id.
func (s *Server) ID() string { return s.Do("CLUSTER", "MYID").Text() }

// Home returns the number of the primary that a slot starts on.
func (c *Cluster) Home(slot int) int {
	i := 0
	for slot >= (i+1)*hashslot.Count/len(c.Primaries) {
		i++
	}
	return i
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
	for _, key := range keys {
		if reply := m.from.Do("MIGRATE", "127.0.0.1", strconv.Itoa(m.to.Port), key.Text(), "0", "5000"); reply.IsError() {
			m.from.t.Fatalf("MIGRATE: %v", reply)
		}
	}
	return len(keys) > 0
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
